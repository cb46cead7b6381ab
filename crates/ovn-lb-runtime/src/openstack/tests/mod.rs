mod https;
mod mock;
mod rest;
mod socket;
