//! The server over real storage and a real socket, with `kafka-protocol`'s codecs as the client.

mod admin;
mod client;
mod configs;
mod connections;
mod fetch;
mod frames;
mod fuzz;
mod groups;
mod login;
mod lookups;
mod offsets;
mod produce;
mod transactions;
