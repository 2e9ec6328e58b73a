//! DescribeUserScramCredentials and AlterUserScramCredentials. The users file is the only source of users.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, ApiKey, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Api, Context, Handler, REQUEST_MAX_BYTES};
use crate::frame::{Hangup, Reply, Request};
use crate::login::{ITERATIONS, Users};

pub(super) const DESCRIBE_USER_SCRAM_CREDENTIALS: Api = Api {
    key: ApiKey::DescribeUserScramCredentials,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["Every user of the users file has both SCRAM mechanisms."],
    handler: Handler::Alone(|context, request| Box::pin(async { describe(context, request) })),
};

pub(super) const ALTER_USER_SCRAM_CREDENTIALS: Api = Api {
    key: ApiKey::AlterUserScramCredentials,
    versions: 0..=0,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &["It is refused with `POLICY_VIOLATION`: users change in the users file."],
    handler: Handler::Alone(|_, request| Box::pin(async { refuse_change(request) })),
};

/// Kafka's numbers for SCRAM-SHA-256 and SCRAM-SHA-512.
const MECHANISMS: [i8; 2] = [1, 2];

fn describe(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let users = context.listener.options.users.as_ref();
    let mut names: Vec<StrBytes> =
        request.decode::<DescribeUserScramCredentialsRequest>()?.users.into_iter().flatten().map(|u| u.name).collect();
    if names.is_empty() {
        names.extend(users.into_iter().flat_map(Users::names).map(|name| name.to_owned().into()));
    }
    let mut is_repeated = BTreeMap::new();
    for name in names {
        is_repeated.entry(name).and_modify(|is_repeated| *is_repeated = true).or_insert(false);
    }
    let results = is_repeated.into_iter().map(|(name, is_repeated)| {
        let exists = users.is_some_and(|users| users.has(&name));
        let result = DescribeUserScramCredentialsResult::default().with_user(name);
        let (error, reason) = match (is_repeated, exists) {
            (true, _) => (ResponseError::DuplicateResource, "the request names this user twice"),
            (false, false) => (ResponseError::ResourceNotFound, "the user is not in the users file"),
            (false, true) => {
                let info = CredentialInfo::default().with_iterations(ITERATIONS.get() as i32);
                let infos = MECHANISMS.map(|mechanism| info.clone().with_mechanism(mechanism));
                return result.with_error_message(None).with_credential_infos(infos.into());
            }
        };
        result.with_error_code(error.code()).with_error_message(Some(reason.into()))
    });
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    Ok(request.reply(&response.with_results(results.collect())))
}

fn refuse_change(mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<AlterUserScramCredentialsRequest>()?;
    let deleted = asked.deletions.into_iter().map(|deletion| deletion.name);
    let names: BTreeSet<_> = deleted.chain(asked.upsertions.into_iter().map(|upsertion| upsertion.name)).collect();
    let results = names.into_iter().map(|name| {
        AlterUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(ResponseError::PolicyViolation.code())
            .with_error_message(Some("edit the file that --broker-users-file names, and restart the broker".into()))
    });
    Ok(request.reply(&AlterUserScramCredentialsResponse::default().with_results(results.collect())))
}
