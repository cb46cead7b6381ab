mod endpoints;
mod https;
mod mock;
mod resident;
mod rest;
mod socket;
