//! The files behind the Kafka listener's TLS and logins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use acequia_config::{Mistakes, load_settings};
use acequia_sdk::Error;
use acequia_sdk::settings::{Problem, Secret, Settings};
use acequia_wire::{Tls, Users};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Passwords(BTreeMap<String, Option<Secret>>);

impl Settings for Passwords {
    fn problems(&self) -> Vec<Problem> {
        if self.0.is_empty() {
            return vec![Problem::new(&[], "there are no users; write a line `NAME: PASSWORD` for each")];
        }
        // `{ada:secret}` is one name without a password, so this mistake does not quote its key.
        if self.0.values().any(Option::is_none) {
            return vec![Problem::new(&[], "a user has no password; write `NAME: PASSWORD`, with the space")];
        }
        let empty = self.0.iter().filter(|(_, password)| password.iter().all(|text| text.expose().is_empty()));
        empty.map(|(name, _)| Problem::new(&[name], "the password is empty; give one")).collect()
    }
}

pub(crate) fn users(file: &Path) -> Result<Users, Mistakes> {
    let passwords = load_settings::<Passwords>(file)?.0.into_iter();
    Ok(Users::new(passwords.filter_map(|(name, password)| Some((name, password?))).collect()))
}

pub(crate) fn tls(chain_file: Option<PathBuf>, key_file: Option<PathBuf>) -> Result<Option<Tls>, Mistakes> {
    let tls = match (chain_file, key_file) {
        (None, None) => Ok(None),
        (Some(chain_file), Some(key_file)) => Tls::read(&chain_file, &key_file).map(Some),
        _ => Err(Error::needs_operator("TLS needs a certificate and its key")
            .hint("give both --broker-tls-cert and --broker-tls-key")),
    };
    tls.map_err(|error| Mistakes(vec![error]))
}
