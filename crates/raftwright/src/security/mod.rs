//! How nodes and admin clients prove who they are.
