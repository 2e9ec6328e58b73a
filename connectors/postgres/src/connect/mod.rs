//! Reaching the server. sqlx reads the URL, and every connection is a thin [`Session`]: sqlx has no replication mode,
//! hands over a COPY one row at a time, and refuses certificates that libpq accepts.

mod endpoint;
mod failure;
mod frames;
mod session;
mod tls;

use endpoint::SESSION_SETTINGS;
pub use endpoint::{Endpoint, parse_url};
pub use failure::{Failure, GONE, malformed};
pub use frames::Frame;
pub use session::{Mode, Route, Session};
