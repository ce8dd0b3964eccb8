//! The stored forms of plain values.

use super::proto as pb;
use crate::types::{ClusterId, FileId, Position, SnapshotFile};

impl Position {
    pub(crate) fn from_proto(position: &pb::Position) -> Option<Self> {
        Some(Self::new(ClusterId::new(position.cluster)?, position.index, position.offset))
    }
}

impl From<Position> for pb::Position {
    fn from(position: Position) -> Self {
        let (index, offset) = (position.index(), position.offset());
        Self { cluster: position.cluster_id().0, index, offset, ..Self::default() }
    }
}

impl From<SnapshotFile> for pb::SnapshotFile {
    fn from(SnapshotFile { id, size, checksum }: SnapshotFile) -> Self {
        Self { id: id.0, size, checksum, ..Self::default() }
    }
}

pub fn file_of(file: Option<&pb::SnapshotFile>) -> Option<SnapshotFile> {
    let file = file.filter(|file| file.size > 0)?;
    Some(SnapshotFile { id: FileId::new(file.id)?, size: file.size, checksum: file.checksum })
}
