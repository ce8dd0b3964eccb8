//! The library's test cluster, for the package to start its own nodes in.

use std::path::PathBuf;

use pyo3::prelude::*;
use raftwright::testing;

use crate::{
    node::Node,
    results::{misuse, raise},
};

/// A node's `name`, `data_dir`, `listen`, `seeds` and `expect`.
type Keys = (String, PathBuf, String, Vec<String>, u32);

/// `None` once it is closed.
#[pyclass(module = "raftwright._native")]
pub struct Layout(Option<testing::Layout>);

impl Layout {
    fn open(&mut self) -> PyResult<&mut testing::Layout> {
        self.0.as_mut().ok_or_else(|| misuse("this cluster was closed; start another"))
    }
}

#[pymethods]
impl Layout {
    #[new]
    fn new(size: usize) -> PyResult<Self> {
        Ok(Self(Some(testing::Layout::new(size).map_err(raise)?)))
    }

    fn add(&mut self) -> PyResult<usize> {
        self.open()?.add().map_err(raise)
    }

    fn nodes(&mut self) -> PyResult<Vec<Keys>> {
        let nodes = self.open()?.nodes().iter().cloned();
        Ok(nodes.map(|it| (it.name, it.data_dir, it.listen, it.seeds, it.expect)).collect())
    }

    /// Deletes the data, and frees the ports.
    fn close(&mut self) {
        self.0 = None;
    }
}

/// The number of the node that leads. A stopped node is `None`.
#[pyfunction]
pub fn find_leader(py: Python<'_>, nodes: Vec<Option<Py<Node>>>) -> PyResult<usize> {
    let status = |node: &Option<Py<Node>>| node.as_ref().map(|node| node.get().raw_status());
    let statuses: Vec<_> = py.detach(|| nodes.iter().map(status).collect());
    testing::find_leader(&statuses).map_err(raise)
}
