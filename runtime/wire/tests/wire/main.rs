//! The server over real storage and a real socket, with `kafka-protocol`'s codecs as the client.

mod client;
mod fetch;
mod frames;
mod groups;
mod lookups;
mod offsets;
mod produce;
