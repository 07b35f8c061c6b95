//! How a step tells a watching person how far it has come.

pub trait Progress: Sync {
    /// A piece of work begins, such as `staging sales`. `bytes` is zero where its size is unknown.
    fn start(&self, _doing: &str, _bytes: u64) {}

    fn advance(&self, _bytes: u64) {}
}

/// Nobody is watching.
impl Progress for () {}
