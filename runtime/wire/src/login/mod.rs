//! SASL: what a client must pass before anything but ApiVersions is served.

mod scram;
mod users;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tokio::time::{Instant, sleep_until};

use crate::api::{Context, api_versions};
use crate::frame::{Hangup, Reply, Request};
use crate::link::Link;
pub(crate) use scram::{Hash, ITERATIONS};
pub use users::Users;

const FRAME_MAX_BYTES: usize = 4 << 10;
/// Counted from the step's arrival, so that it also hides how long the check took.
const FAILURE_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    Scram(Hash),
}

impl Mechanism {
    /// PLAIN sends the password itself, so it is offered only where nobody can listen in.
    pub fn offered(is_private: bool) -> &'static [Self] {
        const ALL: [Mechanism; 3] = [Mechanism::Plain, Mechanism::Scram(Hash::Sha256), Mechanism::Scram(Hash::Sha512)];
        if is_private { &ALL } else { &ALL[1..] }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }
}

/// Why a login failed. Only the log tells these apart, and it names no unknown user: that may be a mistyped password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Denial {
    #[error("the user is not in the users file")]
    UnknownUser,
    #[error("the password of `{0}` is wrong")]
    WrongPassword(String),
    #[error("its message does not follow the SASL mechanism that it chose")]
    Malformed,
}

/// Returns once the client has logged in.
pub(crate) async fn demand(link: &mut Link, users: &Users, context: &Context) -> Result<(), Hangup> {
    let (mechanism, has_headers) = shake_hands(link, context.listener.mechanisms).await?;
    let mut dialogue = Dialogue { link, mechanism, has_headers };
    match mechanism {
        Mechanism::Plain => dialogue.step(|message| Ok((Vec::new(), users.check_plain(message)?))).await,
        Mechanism::Scram(hash) => {
            let challenge = dialogue.step(|message| scram::Challenge::new(users, hash, message)).await?;
            dialogue.step(|message| Ok((challenge.check(message)?, ()))).await
        }
    }
}

/// Gives the mechanism, and whether its steps come as requests.
async fn shake_hands(link: &mut Link, offered: &[Mechanism]) -> Result<(Mechanism, bool), Hangup> {
    let mut request = loop {
        let (request, _) = link.request(FRAME_MAX_BYTES).await?;
        match request.api.key {
            ApiKey::ApiVersions => link.send(api_versions::answer(request)?).await?,
            ApiKey::SaslHandshake => break request,
            key => return Err(Hangup::NotLoggedIn(key)),
        }
    };
    let asked = request.decode::<SaslHandshakeRequest>()?.mechanism;
    let chosen = offered.iter().find(|mechanism| mechanism.name() == &*asked);
    let names: Vec<_> = offered.iter().map(|mechanism| mechanism.name()).collect();
    let response = SaslHandshakeResponse::default()
        .with_error_code(if chosen.is_some() { 0 } else { ResponseError::UnsupportedSaslMechanism.code() })
        .with_mechanisms(names.iter().map(|name| (*name).into()).collect());
    link.send(request.reply(&response)).await?;
    let refusal =
        || Hangup::Login(format!("its mechanism is not offered; set sasl.mechanism to {}", names.join(" or ")));
    Ok((*chosen.ok_or_else(refusal)?, request.version >= 1))
}

struct Dialogue<'a> {
    link: &'a mut Link,
    mechanism: Mechanism,
    has_headers: bool,
}

impl Dialogue<'_> {
    /// Reads one message, and sends what `judge` gives in answer.
    async fn step<T>(&mut self, judge: impl FnOnce(&str) -> Result<(Vec<u8>, T), Denial>) -> Result<T, Hangup> {
        let (request, message) = self.receive().await?;
        let arrived = Instant::now();
        let response = SaslAuthenticateResponse::default();
        match str::from_utf8(&message).map_err(|_| Denial::Malformed).and_then(judge) {
            Ok((answer, outcome)) => {
                let mut bare = Reply::default();
                bare.tail.extend_from_slice(&answer);
                let response = response.with_auth_bytes(answer.into());
                self.link.send(request.map_or(bare, |request| request.reply(&response))).await?;
                Ok(outcome)
            }
            Err(denial) => {
                sleep_until(arrived + FAILURE_DELAY).await;
                if let Some(request) = request {
                    let name = self.mechanism.name();
                    let message = format!("Authentication failed: invalid user name or password for {name}");
                    let response = response.with_error_code(ResponseError::SaslAuthenticationFailed.code());
                    // The log must have the denial, even if the client has not waited for it.
                    self.link.send(request.reply(&response.with_error_message(Some(message.into())))).await.ok();
                }
                Err(Hangup::Login(denial.to_string()))
            }
        }
    }

    async fn receive(&mut self) -> Result<(Option<Request>, Bytes), Hangup> {
        if !self.has_headers {
            return Ok((None, self.link.token(FRAME_MAX_BYTES).await?));
        }
        let (mut request, _) = self.link.request(FRAME_MAX_BYTES).await?;
        if request.api.key != ApiKey::SaslAuthenticate {
            return Err(Hangup::NotLoggedIn(request.api.key));
        }
        let message = request.decode::<SaslAuthenticateRequest>()?.auth_bytes;
        Ok((Some(request), message))
    }
}

#[cfg(test)]
mod tests {
    use super::Mechanism;

    #[test]
    fn plain_is_offered_only_where_the_password_stays_private() {
        let names = |is_private| Mechanism::offered(is_private).iter().map(|m| m.name()).collect::<Vec<_>>();
        assert_eq!(names(true), ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]);
        assert_eq!(names(false), ["SCRAM-SHA-256", "SCRAM-SHA-512"]);
    }
}
