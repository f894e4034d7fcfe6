//! Who may reach the worker, and what a connector's config may reach.

mod kafka;
mod providers;
mod rest;
