//! The planner against in-memory databases. `PROPTEST_CASES` makes the properties run longer.

#![allow(clippy::unwrap_used)]

mod access;
mod attachments;
mod calls;
mod checks;
mod connections;
mod controller;
mod decisions;
mod diagnosis;
mod events;
mod features;
mod floating;
mod frozen_node;
mod generate;
mod graph;
mod guards;
mod health;
mod isolation;
mod layers;
mod legacy;
mod limits;
mod marker;
mod more_rows;
mod neighbours;
mod places;
mod probers;
mod properties;
mod requests;
mod rows;
mod scenarios;
mod shares;
mod stage;
mod statistics;
mod statuses;
mod upkeep;
