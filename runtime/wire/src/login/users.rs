//! Who may log in. An unknown name is checked against a decoy, so that it takes the same steps as a known one.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use acequia_sdk::settings::Secret;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Denial;
use super::scram::{Hash, Keys};

pub struct Users {
    by_name: BTreeMap<String, User>,
    decoy: User,
    /// Random. It gives each name a steady salt, whether or not there is such a user.
    secret: hmac::Key,
}

struct User {
    password: Secret,
    /// Each takes milliseconds to derive, so that is left to the first login.
    keys: [OnceLock<Keys>; 2],
}

impl User {
    fn new(password: Secret) -> Self {
        Self { password, keys: Default::default() }
    }
}

pub(super) fn random_text() -> String {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    BASE64_STANDARD.encode(bytes)
}

impl Users {
    /// Takes each user's name and password.
    pub fn new(passwords: BTreeMap<String, Secret>) -> Self {
        Self {
            by_name: passwords.into_iter().map(|(name, password)| (name, User::new(password))).collect(),
            decoy: User::new(random_text().into()),
            secret: hmac::Key::new(hmac::HMAC_SHA256, random_text().as_bytes()),
        }
    }

    /// In order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Checks a message of RFC 4616. As in Kafka, a user cannot ask to act as another.
    pub(super) fn check_plain(&self, message: &str) -> Result<(), Denial> {
        let [acting_as, name, password] = message.split('\0').collect::<Vec<_>>()[..] else {
            return Err(Denial::Malformed);
        };
        if !(acting_as.is_empty() || acting_as == name) {
            return Err(Denial::Malformed);
        }
        // Comparing digests takes the same time whatever the passwords' lengths and contents.
        let expected = hmac::sign(&self.secret, self.user(name).password.expose().as_bytes());
        self.verdict(name, hmac::verify(&self.secret, password.as_bytes(), expected.as_ref()).is_ok())
    }

    pub(super) fn salt(&self, name: &str) -> hmac::Tag {
        hmac::sign(&self.secret, format!("salt\0{name}").as_bytes())
    }

    pub(super) fn keys(&self, name: &str, hash: Hash) -> &Keys {
        let user = self.user(name);
        user.keys[hash as usize].get_or_init(|| Keys::derive(hash, user.password.expose(), self.salt(name).as_ref()))
    }

    pub(super) fn verdict(&self, name: &str, is_proven: bool) -> Result<(), Denial> {
        match (self.has(name), is_proven) {
            (true, true) => Ok(()),
            (true, false) => Err(Denial::WrongPassword(name.to_owned())),
            (false, _) => Err(Denial::UnknownUser),
        }
    }

    fn user(&self, name: &str) -> &User {
        self.by_name.get(name).unwrap_or(&self.decoy)
    }
}
