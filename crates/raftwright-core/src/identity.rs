//! Who this node is, from its directory and its settings.

use crate::{
    ClusterId, Error, ErrorCode, NodeId,
    context::{Env, Me},
    disk::Disk,
    limits::{check_name, same_name},
    proto as pb,
    roster::Profile,
};

/// How far a node has come towards membership. It is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has never met a formed cluster, so it may help to found one.
    Unformed,
    /// It has met a formed cluster, so it never founds one.
    Joining,
    Member(ClusterId),
}

impl Standing {
    /// A standing from a later release counts as `Joining`, which neither founds nor votes.
    pub fn from_wire(standing: u32, cluster: u64) -> Self {
        match (standing, ClusterId::new(cluster)) {
            (0, _) => Self::Unformed,
            (2, Some(cluster)) => Self::Member(cluster),
            _ => Self::Joining,
        }
    }

    pub fn to_wire(self) -> (u32, u64) {
        match self {
            Self::Unformed => (0, 0),
            Self::Joining => (1, 0),
            Self::Member(cluster) => (2, cluster.0),
        }
    }

    pub fn of(disk: &Disk) -> Self {
        Self::from_wire(disk.record().standing, disk.record().cluster)
    }

    pub fn store(self, disk: &mut Disk) {
        let record = disk.record_mut();
        (record.standing, record.cluster) = self.to_wire();
    }

    pub fn cluster(self) -> Option<ClusterId> {
        match self {
            Self::Member(cluster) => Some(cluster),
            _ => None,
        }
    }
}

/// Takes the stored identity, or mints one, and records where the node now runs.
pub fn establish(env: &mut Env, disk: &mut Disk) -> Result<Me, Error> {
    let (minted, nonce) = (env.mint(), env.mint());
    let settings = &env.settings;
    let is_member = Standing::of(disk).cluster().is_some();
    // Always rewritten: the sync also secures whatever a crash left in the page cache.
    let record = disk.record_mut();
    if record.removed {
        return Err(removed(&record.name, &settings.data_dir));
    }
    let name = match &settings.name {
        Some(name) if is_member && !same_name(name, &record.name) => {
            return Err(Error::new(
                ErrorCode::NameMismatch,
                format!(
                    "{} is the data directory of member {:?}, or a copy of it, and the config \
                     says {name:?}. Start it as {1:?}, or give {name:?} an empty directory.",
                    settings.data_dir, record.name
                ),
            ));
        }
        Some(name) if !is_member => name.clone(),
        _ if record.id != 0 => record.name.clone(),
        _ => settings.host_name.clone(),
    };
    check_name(&name)?;
    if !is_member && !same_name(&record.cluster_name, &settings.cluster) {
        // Nothing that it learnt or agreed to concerns the cluster that it now looks for.
        *record = pb::Record::default();
    }
    if !is_member && record.name != name {
        // Also for a renamed node, since a roster may hold its old ID under its old name.
        record.id = minted;
    }
    record.format = pb::FORMAT;
    record.name.clone_from(&name);
    record.address.clone_from(&settings.advertise);
    record.cluster_name.clone_from(&settings.cluster);
    record.fingerprint = settings.fingerprint.clone().into();
    let profile = Profile {
        name,
        address: settings.advertise.clone(),
        role: settings.role,
        tags: settings.tags.clone(),
        feature_level: settings.versions.feature_level,
    };
    Ok(Me { id: NodeId(record.id), nonce, profile })
}

pub fn removed(name: &str, data_dir: &str) -> Error {
    Error::new(
        ErrorCode::Removed,
        format!(
            "member {name:?} was removed from its cluster, and a removed ID never returns. To add \
             this machine again, start it with an empty data directory in place of {data_dir}."
        ),
    )
}
