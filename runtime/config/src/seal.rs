//! Seals literal secrets before a config is stored, since anyone who can read topics can read configs.
//!
//! A sealed value is `${sealed:1:BASE64}`, where 1 is the format: a random nonce, then AES-256-GCM's output.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use acequia_sdk::{Error, Result};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::references::read_bounded;

const PREFIX: &str = "${sealed:1:";
const KEY_MIN_BYTES: usize = 32;
const KEY_MAX_BYTES: u64 = 4096;

pub struct SecretKey(LessSafeKey);

impl SecretKey {
    /// Reads a key file: any random text of at least 32 bytes.
    pub fn read(path: &Path) -> Result<Self> {
        let about = |cause| Error::needs_operator(format!("the secret key file {} {cause}", path.display()));
        let text = read_bounded(path, KEY_MAX_BYTES).map_err(about)?;
        if text.trim().len() < KEY_MIN_BYTES {
            return Err(about(format!("holds fewer than {KEY_MIN_BYTES} characters"))
                .hint("fill it with the output of `openssl rand -base64 32`"));
        }
        let key = UnboundKey::new(&AES_256_GCM, digest(&SHA256, text.trim().as_bytes()).as_ref());
        Ok(Self(LessSafeKey::new(key.expect("a SHA-256 digest has the size of an AES-256 key"))))
    }

    /// Reads a key file, after making one that only its owner can read if there is none.
    pub fn read_or_create(path: &Path) -> Result<Self> {
        if !path.exists() {
            create(path).map_err(|error| {
                Error::needs_operator(format!("cannot create the secret key file {}: {error}", path.display()))
                    .hint("check the folder's permissions and free space")
            })?;
        }
        Self::read(path)
    }

    pub(crate) fn seal(&self, text: &str) -> String {
        let (nonce, mut sealed) = (random::<NONCE_LEN>(), text.as_bytes().to_vec());
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .expect("a config is far below GCM's size limit");
        format!("{PREFIX}{}}}", BASE64_STANDARD.encode([&nonce[..], &sealed].concat()))
    }

    /// Gives back what was sealed. Any other text comes back as it is.
    pub(crate) fn unseal(&self, text: &str) -> Result<String, String> {
        let Some(sealed) = text.strip_prefix(PREFIX) else { return Ok(text.to_owned()) };
        self.open(sealed).ok_or_else(|| {
            "this secret was sealed with another key; restore the secret key file, or run with the connector's YAML file"
                .to_owned()
        })
    }

    fn open(&self, sealed: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(sealed.strip_suffix('}')?).ok()?;
        let (nonce, content) = bytes.split_first_chunk_mut()?;
        let plain = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), content).ok()?;
        String::from_utf8(plain.to_vec()).ok()
    }
}

/// The key appears whole or not at all, and is on disk before anything sealed with it is.
fn create(path: &Path) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    writeln!(file, "{}", BASE64_STANDARD.encode(random::<KEY_MIN_BYTES>()))?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}
