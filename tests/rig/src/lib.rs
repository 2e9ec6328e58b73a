//! Private servers and processes for tests: a Postgres, the `acequia` binary, and `kcat` to read its topics.
//!
//! The code blocks, and panics with what a failing test needs to show. Everything listens on loopback, and no
//! process outlives its test.
//!
//! ```no_run
//! use acequia_rig::{Postgres, Site};
//!
//! let postgres = Postgres::start();
//! postgres.sql("create table t (id int primary key); insert into t values (1)");
//! let site = Site::new().env("URL", postgres.url());
//! site.write("shop.yaml", "{ name: shop, source: { postgres: { url: '${URL}', tables: [public.t] } } }");
//! let acequia = site.start(&["shop.yaml"]);
//! let records = acequia.kcat().wait_for("shop.public.t", 1);
//! assert_eq!(records[0].json()["after"]["id"], 1);
//! acequia.stop();
//! ```

mod acequia;
mod kcat;
mod port;
mod postgres;
mod process;
mod programs;
mod valve;
mod wait;

pub use acequia::{Acequia, Site};
pub use kcat::{Kcat, Record};
pub use port::Port;
pub use postgres::{Postgres, Session, Shutdown};
pub use process::{Outcome, Process, run};
pub use programs::{acequia_bin, openssl_bin, postgres_bin, repository};
pub use rustix::process::Signal;
pub use valve::{Flow, Valve};
pub use wait::{DEADLINE, wait_for, wait_until, wait_within};
