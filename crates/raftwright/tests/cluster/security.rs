//! Encryption and authentication between nodes, and of admin clients.
