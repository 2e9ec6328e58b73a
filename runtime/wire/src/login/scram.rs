//! The server's side of SCRAM (RFC 5802), as Kafka's clients speak it: without channel binding or SASLprep.
//!
//! `rsasl` refuses the doubled nonce of old versions of librdkafka, and lets a client tell which users exist.

use std::num::NonZeroU32;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Denial;
use super::users::{Users, random_text};

/// Kafka's default. The keys are never stored, so more would only slow logins down.
pub(crate) const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

pub(super) struct Keys {
    stored: digest::Digest,
    server: hmac::Key,
}

impl Keys {
    pub fn derive(hash: Hash, password: &str, salt: &[u8]) -> Self {
        let (mac, derivation) = match hash {
            Hash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Hash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        };
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, ITERATIONS, salt, password.as_bytes(), &mut salted);
        let salted = hmac::Key::new(mac, &salted);
        Self {
            stored: digest::digest(mac.digest_algorithm(), hmac::sign(&salted, b"Client Key").as_ref()),
            server: hmac::Key::new(mac, hmac::sign(&salted, b"Server Key").as_ref()),
        }
    }

    /// Gives the server's signature, if the proof is right.
    fn verify(&self, transcript: &str, proof: &[u8]) -> Option<hmac::Tag> {
        let signature =
            hmac::sign(&hmac::Key::new(self.server.algorithm(), self.stored.as_ref()), transcript.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let stored = digest::digest(self.stored.algorithm(), &client_key);
        let is_right = verify_slices_are_equal(stored.as_ref(), self.stored.as_ref()).is_ok();
        (is_right && proof.len() == client_key.len()).then(|| hmac::sign(&self.server, transcript.as_bytes()))
    }
}

/// A login between its two steps.
pub(super) struct Challenge<'a> {
    users: &'a Users,
    hash: Hash,
    name: String,
    /// The first message's header in base64, which the last one must repeat.
    binding: String,
    client_nonce: String,
    nonce: String,
    transcript: String,
}

impl<'a> Challenge<'a> {
    /// Takes the client's first message, and gives the answer to it.
    pub fn new(users: &'a Users, hash: Hash, message: &str) -> Result<(Vec<u8>, Self), Denial> {
        let (header, bare, name, client_nonce) = parse_first(message).ok_or(Denial::Malformed)?;
        let nonce = format!("{client_nonce}{}", random_text());
        let answer = format!("r={nonce},s={},i={ITERATIONS}", BASE64_STANDARD.encode(users.salt(&name)));
        let (binding, transcript) = (BASE64_STANDARD.encode(header), format!("{bare},{answer}"));
        Ok((answer.into(), Self { users, hash, name, binding, client_nonce: client_nonce.into(), nonce, transcript }))
    }

    /// Takes the client's last message, and gives the answer that proves the server.
    pub fn check(self, message: &str) -> Result<Vec<u8>, Denial> {
        let (signed, proof) = self.parse_last(message).ok_or(Denial::Malformed)?;
        let signature = self.users.keys(&self.name, self.hash).verify(&format!("{},{signed}", self.transcript), &proof);
        self.users.verdict(&self.name, signature.is_some())?;
        Ok(format!("v={}", BASE64_STANDARD.encode(signature.ok_or(Denial::Malformed)?)).into())
    }

    /// Gives the part that the proof covers, and the proof.
    fn parse_last<'m>(&self, message: &'m str) -> Option<(&'m str, Vec<u8>)> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        let mut fields = signed.split(',');
        let (binding, nonce) = (fields.next()?.strip_prefix("c=")?, fields.next()?.strip_prefix("r=")?);
        let extra = nonce.strip_suffix(&self.nonce)?;
        let is_ours = binding == self.binding && (extra.is_empty() || extra == self.client_nonce);
        is_ours.then_some((signed, BASE64_STANDARD.decode(proof).ok()?))
    }
}

/// Gives the header, the rest, and from that the user's name and the nonce. Extensions after the nonce are ignored.
fn parse_first(message: &str) -> Option<(&str, &str, String, &str)> {
    let [binding, acting_as, bare] = message.splitn(3, ',').collect::<Vec<_>>()[..] else { return None };
    let mut fields = bare.split(',');
    let (name, nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
    let is_served =
        matches!(binding, "n" | "y") && (acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name));
    let header = &message[..message.len() - bare.len()];
    (is_served && !nonce.is_empty()).then(|| (header, bare, name.replace("=2C", ",").replace("=3D", "="), nonce))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677_verifies() {
        const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
        let keys = Keys::derive(Hash::Sha256, "pencil", &BASE64_STANDARD.decode(SALT).unwrap());
        let transcript = format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={NONCE},s={SALT},i=4096,c=biws,r={NONCE}");
        let proof = BASE64_STANDARD.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").unwrap();
        let signature = keys.verify(&transcript, &proof).unwrap();
        assert_eq!(BASE64_STANDARD.encode(signature), "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        for wrong in [&[][..], &proof[..31], &[&proof[..], &[0]].concat()] {
            assert!(keys.verify(&transcript, wrong).is_none());
        }
    }
}
