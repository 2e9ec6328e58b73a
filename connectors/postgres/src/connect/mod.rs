//! Reaching the server. sqlx carries catalog queries; replication and COPY use the thin [`Session`], because sqlx
//! has no replication mode and hands over a COPY one row at a time.

mod endpoint;
mod failure;
mod frames;
mod session;
mod tls;

pub use endpoint::{Endpoint, SESSION_SETTINGS, parse_url};
pub use failure::{Failure, GONE, malformed};
pub use frames::Frame;
pub use session::{Mode, Route, Session};
