//! What tells a data directory from a copy of it.

/// What the file system says about a data directory's identity file. A time is in nanoseconds, and
/// is 0 if it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// Its inode number. Some file systems give out new ones at each mount.
    pub inode: u64,
    /// Its birth time. Some file systems, sandboxes and C libraries have none.
    pub born: u64,
    /// Its change time, which no copy can keep, but which `chown` and `chmod` change too.
    pub changed: u64,
}

impl Fingerprint {
    /// That of a file system which has only inode numbers.
    pub fn of_inode(inode: u64) -> Self {
        Self { inode, ..Self::default() }
    }

    /// What shows that the two are of different files, if they are.
    pub(crate) fn difference(self, other: Self) -> Option<&'static str> {
        if self.born != 0 && other.born != 0 && self.born != other.born {
            return Some("birth time");
        }
        let is_untouched = self.changed != 0 && self.changed == other.changed;
        (self.inode != other.inode && !is_untouched).then_some("inode number")
    }

    /// The two fields that store it. Release 0.1.0 compares the first, whole, with its own.
    pub(crate) fn to_stored(self) -> (Vec<u8>, u64) {
        ([self.inode.to_be_bytes(), self.born.to_be_bytes()].concat(), self.changed)
    }

    pub(crate) fn from_stored(bytes: &[u8], changed: u64) -> Self {
        match bytes.as_chunks() {
            (&[inode, born], []) => {
                Self { inode: u64::from_be_bytes(inode), born: u64::from_be_bytes(born), changed }
            }
            _ => Self::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_itself_wherever_it_is_seen_from_and_a_copy_is_not() {
        let original = Fingerprint { inode: 1, born: 10, changed: 11 };
        for (what, (inode, born, changed), difference) in [
            ("a restart", (1, 10, 11), None),
            ("chown", (1, 10, 99), None),
            ("no birth time", (1, 0, 11), None),
            ("stored by 0.1.0", (1, 10, 0), None),
            ("new inode numbers", (2, 10, 11), None),
            ("new inode numbers, and no birth time", (2, 0, 11), None),
            ("a copy", (2, 20, 21), Some("birth time")),
            ("a copy in the original's inode", (1, 20, 21), Some("birth time")),
            ("a copy with no birth time", (2, 0, 21), Some("inode number")),
            ("a copy that kept the birth time", (2, 10, 21), Some("inode number")),
        ] {
            let seen = Fingerprint { inode, born, changed };
            assert_eq!(original.difference(seen), difference, "{what}");
            assert_eq!(seen.difference(original), difference, "{what}");
        }
        assert!(Fingerprint::of_inode(1).difference(Fingerprint::of_inode(2)).is_some());
    }

    #[test]
    fn it_is_stored_as_the_first_release_stored_it() {
        let fingerprint = Fingerprint { inode: 1, born: 2, changed: 3 };
        let (bytes, changed) = fingerprint.to_stored();
        assert_eq!(bytes, [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 2]);
        assert_eq!(Fingerprint::from_stored(&bytes, changed), fingerprint);
    }
}
