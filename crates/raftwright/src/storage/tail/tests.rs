//! Real RocksDB files, torn as a power cut tears them and damaged as it does not.

use std::{collections::BTreeMap, iter, ops::Range, sync::Arc};

use raftwright_core::{ErrorCode, LogEntry, Write};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng as Dice;
use rocksdb::{WriteBatch, WriteOptions};

use super::{records::SECTOR, stamp::Stamper, *};
use crate::storage::{DataDir, DirLock, Log};

const PAGE: usize = 4096;

/// The files in `log/`, by name.
type Image = BTreeMap<String, Vec<u8>>;

struct Site {
    directory: Arc<DataDir>,
    root: TempDir,
}

impl Site {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let lock = DirLock::create(root.path()).unwrap().into();
        Self { directory: Arc::new(DataDir::open_or_create(lock).unwrap()), root }
    }

    fn log_path(&self) -> PathBuf {
        self.root.path().join("log")
    }

    /// With a fixed salt, the same writes make the same write-ahead file.
    fn open(&self) -> Log {
        let mut log = self.directory.open_log().unwrap();
        log.stamper = Stamper::with_salt(*b"any salt");
        log
    }

    fn image(&self) -> Image {
        let entries = fs::read_dir(self.log_path()).unwrap().map(Result::unwrap);
        // A file may be deleted meanwhile.
        let read = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().unwrap(), fs::read(entry.path()).ok()?))
        };
        entries.filter_map(read).collect()
    }

    fn install(&self, image: &Image) {
        fs::remove_dir_all(self.log_path()).unwrap();
        fs::create_dir(self.log_path()).unwrap();
        image.iter().for_each(|(name, it)| fs::write(self.log_path().join(name), it).unwrap());
    }

    /// How many entries an offline call finds in the image.
    fn read(&self, image: &Image) -> Result<usize, ErrorCode> {
        self.install(image);
        self.directory.read_log().map(|log| entries(&log)).map_err(|error| error.code())
    }

    /// The same for a start, which must agree with an offline call, and lose no byte.
    fn start(&self, image: &Image) -> Result<usize, ErrorCode> {
        let read = self.read(image);
        assert!(self.image() == *image, "an offline call changed the files");
        let torn = Torn::find(&self.log_path(), Access::Read).map_or(Vec::new(), |torn| torn.files);
        let started = self.directory.open_log().map(|log| entries(&log));
        assert_eq!(started.map_err(|error| error.code()), read);
        let after = self.image();
        for file in torn {
            let name = file.path.file_name().unwrap().to_str().unwrap();
            if read.is_ok() {
                let kept = after.get(&format!("torn-{name}-at-{}", file.sound));
                let end =
                    Some(filler::trim(&image[name][file.sound..])).filter(|it| !it.is_empty());
                assert!(kept.map(Vec::as_slice) == end, "the end of {name} is lost");
            } else {
                assert!(after[name] == image[name], "a refusal changed {name}");
            }
        }
        read
    }
}

fn entries(log: &Log) -> usize {
    log.fetch(1..u64::MAX, usize::MAX).unwrap().len()
}

/// An entry's index is its field 3, and its data is its field 4.
fn entry(index: usize, data: &[u8]) -> Vec<u8> {
    let len = [data.len() as u8 | 0x80, (data.len() >> 7) as u8 | 0x80, (data.len() >> 14) as u8];
    [&[3 << 3, index as u8, 4 << 3 | 2], &len[..], data].concat()
}

fn append(log: &Log, index: usize, data: &[u8], sync: bool) {
    let entries = vec![LogEntry::decode(entry(index, data).into()).unwrap()];
    let (metadata, hard_state, delete) = (None, vec![index as u8], Vec::new());
    log.write(&[Write {
        number: 0,
        metadata,
        hard_state,
        base: 0,
        delete,
        entries,
        sync,
        sets_aside: false,
    }])
    .unwrap()
}

fn flush(log: &Log) {
    log.flush(true).unwrap();
    log.database.wait_for_compact(&Default::default()).unwrap();
}

fn newest_wal(image: &Image) -> String {
    image.keys().rfind(|name| name.ends_with(".log")).unwrap().clone()
}

fn manifest_name(image: &Image) -> String {
    String::from_utf8_lossy(&image["CURRENT"]).trim().into()
}

/// Where the records of a sound file end.
fn records_end(file: &[u8]) -> usize {
    let ends = iter::successors(Some(0), |&end| records::read(file, end).ok().map(|it| it.end));
    ends.last().unwrap()
}

/// Where one write is.
struct Place {
    file: String,
    bytes: Range<usize>,
}

/// A log at the moment of a power cut. Entry `n` is in `places[n - 1]`.
struct Crash {
    image: Image,
    places: Vec<Place>,
    /// How many of the writes are known to be durable. The last never is.
    synced: usize,
    /// How long each write-ahead file was at its last sync.
    durable: BTreeMap<String, usize>,
}

impl Crash {
    /// Some have a second write-ahead file, as a log has while it is being flushed, and some have
    /// filler.
    fn new(site: &Site, dice: &mut Dice) -> Self {
        let (log, count) = (site.open(), dice.random_range(4..12));
        let flush_before = dice.random_range(2..2 * count);
        let (mut image, mut places, mut synced) = (site.image(), Vec::new(), 0);
        let (is_filled, mut durable) = (dice.random_bool(0.5), BTreeMap::new());
        for index in 1..=count {
            if index == flush_before {
                flush(&log);
            }
            let most = [50, 600, 9_000, 70_000][dice.random_range(0..4)];
            let data: Vec<u8> = (0..dice.random_range(0..most)).map(|_| dice.random()).collect();
            let sync = index == 1 || dice.random_bool(0.5);
            append(&log, index, &data, sync);
            if sync && index < count {
                synced = index;
            }
            if is_filled && synced == index {
                log.fill().unwrap();
            }
            let mut now = site.image();
            let file = newest_wal(&now);
            if synced == index {
                durable.insert(file.clone(), now[&file].len());
            }
            let bytes = image.get(&file).map_or(0, |it| records_end(it))..records_end(&now[&file]);
            image.insert(file.clone(), now.remove(&file).unwrap());
            places.push(Place { file, bytes });
        }
        Self { image, places, synced, durable }
    }

    fn torn(&self, dice: &mut Dice) -> Image {
        let (mut image, unsynced) = (self.image.clone(), &self.places[self.synced..]);
        let (unit, is_garbage) = ([SECTOR, PAGE][dice.random_range(0..2)], dice.random_bool(0.3));
        let chance = [0.05, 0.5][dice.random_range(0..2)];
        for (name, file) in &mut image {
            let Some(first) = unsynced.iter().find(|place| place.file == *name) else { continue };
            let start = first.bytes.start;
            let filled = self.durable.get(name).map_or(start, |&len| len.max(start));
            if filled < file.len() && dice.random_bool(0.3) {
                file.truncate(dice.random_range(filled..file.len()));
            }
            for lost in units(start..file.len(), unit) {
                if dice.random_bool(if lost.start == start { 0.5 } else { chance }) {
                    let before = if lost.start < filled { Some(filler::BYTE) } else { None };
                    let before = before.or((!is_garbage).then_some(0));
                    file[lost].fill_with(|| before.unwrap_or_else(|| dice.random()));
                }
            }
        }
        image
    }

    /// How many writes, from the first on, are whole in `image`.
    fn whole(&self, image: &Image) -> usize {
        let is_whole = |Place { file, bytes }: &&Place| {
            image[file].get(bytes.clone()) == self.image[file].get(bytes.clone())
        };
        self.places.iter().take_while(is_whole).count()
    }
}

/// `bytes`, split at each multiple of `unit`.
fn units(bytes: Range<usize>, unit: usize) -> impl Iterator<Item = Range<usize>> {
    (bytes.start / unit..bytes.end.div_ceil(unit))
        .map(move |at| (at * unit).max(bytes.start)..((at + 1) * unit).min(bytes.end))
}

fn changed(image: &Image, file: &str, change: impl FnOnce(&mut Vec<u8>)) -> Image {
    let mut image = image.clone();
    change(image.get_mut(file).unwrap());
    image
}

fn seeds() -> Range<u64> {
    0..env::var("TEAR_SEEDS").map_or(24, |seeds| seeds.parse().unwrap())
}

#[test]
fn every_tear_of_unsynced_writes_opens_with_all_that_came_before_it() {
    let mut out_of_order = 0;
    for seed in seeds() {
        let (site, dice) = (Site::new(), &mut Dice::seed_from_u64(seed));
        let crash = Crash::new(&site, dice);
        for round in 0..16 {
            let torn = crash.torn(dice);
            let found = if round == 0 { site.start(&torn) } else { site.read(&torn) };
            let whole = crash.whole(&torn);
            assert_eq!(found, Ok(whole), "seed {seed}, round {round}");
            let Place { file, bytes } = crash.places.last().unwrap();
            let last_is_whole =
                torn[file].get(bytes.clone()) == crash.image[file].get(bytes.clone());
            out_of_order += usize::from(last_is_whole && whole < crash.places.len());
        }
    }
    assert!(out_of_order > 10, "only {out_of_order} tears left a whole record after a bad one");
}

#[test]
fn every_hole_in_synced_writes_that_a_later_write_follows_is_corrupt() {
    for seed in seeds() {
        let (site, dice) = (Site::new(), &mut Dice::seed_from_u64(seed));
        let crash = Crash::new(&site, dice);
        for (number, Place { file, bytes }) in crash.places[..crash.synced].iter().enumerate() {
            let pages: Vec<_> = units(bytes.clone(), PAGE).collect();
            let page = pages[dice.random_range(0..pages.len())].clone();
            let header = bytes.start..bytes.start + 7;
            let damaged = [
                changed(&crash.image, file, |it| it[page.clone()].fill(0)),
                changed(&crash.image, file, |it| it[page.clone()].fill_with(|| dice.random())),
                changed(&crash.image, file, |it| it[page.clone()].fill(filler::BYTE)),
                changed(&crash.image, file, |it| it[header].fill(0)),
                changed(&crash.image, file, |it| it[bytes.clone()].fill(0)),
            ];
            for (kind, image) in damaged.iter().enumerate().filter(|(_, it)| **it != crash.image) {
                let found = if number == 0 { site.start(image) } else { site.read(image) };
                assert_eq!(found, Err(ErrorCode::Corrupt), "seed {seed}, write {number}, {kind}");
            }
        }
    }
}

/// A crashed log of synced entries, and the name of its write-ahead file.
fn crashed(site: &Site, entries: &[&[u8]]) -> (Image, String) {
    crashed_after(site, entries, |_| {})
}

/// The same, with filler from the first entry on.
fn crashed_with_filler(site: &Site, entries: &[&[u8]]) -> (Image, String) {
    let (image, wal) = crashed_after(site, entries, |log| log.fill().unwrap());
    assert!(image[&wal].ends_with(&[filler::BYTE; PAGE]));
    (image, wal)
}

fn crashed_after(site: &Site, entries: &[&[u8]], after_each: fn(&Log)) -> (Image, String) {
    let log = site.open();
    for (data, index) in entries.iter().zip(1..) {
        append(&log, index, data, true);
        after_each(&log);
    }
    let image = site.image();
    let wal = newest_wal(&image);
    (image, wal)
}

#[test]
fn one_wrong_byte_in_the_last_write_is_corrupt() {
    for crashed in [crashed, crashed_with_filler] {
        let site = Site::new();
        let (image, wal) = crashed(&site, &[b"first", b"last"]);
        for at in 0..records_end(&image[&wal]) {
            for error in [1 << (at % 8), 0xff] {
                let flipped = changed(&image, &wal, |file| file[at] ^= error);
                assert_eq!(site.read(&flipped), Err(ErrorCode::Corrupt), "byte {at}");
            }
        }
    }
    let site = Site::new();
    let (image, wal) = crashed(&site, &[&[7; 70_000]]);
    for at in (0..image[&wal].len()).step_by(3001) {
        let flipped = changed(&image, &wal, |file| file[at] ^= 0x10);
        assert_eq!(site.read(&flipped), Err(ErrorCode::Corrupt), "byte {at}");
    }
}

#[test]
fn a_blank_last_page_is_a_tear_only_if_no_synced_write_ends_before_the_file_does() {
    let blank = |file: &mut Vec<u8>| file[2 * PAGE..].fill(0);
    let site = Site::new();
    let (image, wal) = crashed(&site, &[b"kept", &[7; 9_000]]);
    assert_eq!(site.start(&changed(&image, &wal, blank)), Ok(1));
    let padded = changed(&image, &wal, |file| file.resize(3 * PAGE, 0));
    assert_eq!(site.start(&padded), Ok(2));
    assert_eq!(site.start(&changed(&padded, &wal, blank)), Ok(1));

    let site = Site::new();
    let (image, wal) = crashed(&site, &[b"kept", &[7; 9_000], b"later"]);
    assert_eq!(site.start(&changed(&image, &wal, blank)), Err(ErrorCode::Corrupt));
}

#[test]
fn where_filler_begins_stands_for_the_length_of_the_file() {
    let last_page = |with| move |file: &mut Vec<u8>| file[2 * PAGE..3 * PAGE].fill(with);
    let site = Site::new();
    let (image, wal) = crashed_with_filler(&site, &[b"kept", &[7; 9_000]]);
    assert_eq!(site.start(&image), Ok(2));
    assert!(!site.image().keys().any(|name| name.starts_with("torn-")));
    assert_eq!(site.start(&changed(&image, &wal, last_page(filler::BYTE))), Ok(1));
    // No power cut turns filler that was synced into zeros.
    assert_eq!(site.start(&changed(&image, &wal, last_page(0))), Err(ErrorCode::Corrupt));

    let site = Site::new();
    let (image, wal) = crashed_with_filler(&site, &[b"kept", &[7; 9_000], b"later"]);
    assert_eq!(site.start(&changed(&image, &wal, last_page(0))), Err(ErrorCode::Corrupt));
}

#[test]
fn a_power_cut_while_filler_is_added_loses_nothing() {
    let site = Site::new();
    let (image, wal) = crashed_with_filler(&site, &[&[filler::BYTE; 5_000]]);
    let added = records_end(&image[&wal])..image[&wal].len();
    for seed in seeds() {
        let dice = &mut Dice::seed_from_u64(seed);
        let torn = changed(&image, &wal, |file| {
            let lost = units(added.clone(), PAGE).filter(|_| dice.random());
            lost.for_each(|page| file[page].fill(0));
        });
        assert_eq!(site.start(&torn), Ok(1), "seed {seed}");
    }
}

#[test]
fn a_start_needs_no_room_for_filler_or_to_cut_it_off() {
    let site = Site::new();
    let (image, _) = crashed_with_filler(&site, &[b"small"]);
    site.install(&image);
    assert!(Torn::find(&site.log_path(), Access::Write).unwrap().preview().unwrap().is_none());
    let log = site.open();
    log.fill().unwrap();
    let image = site.image();
    assert_eq!(records_end(&image[&newest_wal(&image)]), image[&newest_wal(&image)].len());
}

#[test]
fn only_small_writes_get_filler_and_a_crashed_log_with_it_is_known_as_a_nodes() {
    let site = Site::new();
    let (image, wal) = crashed_after(&site, &[&[7; 70_000]], |log| log.fill().unwrap());
    assert_eq!(records_end(&image[&wal]), image[&wal].len());

    let site = Site::new();
    crashed_with_filler(&site, &[b"small"]);
    assert!(crate::storage::log::is_marked(&site.log_path()));
}

#[test]
fn records_inside_a_torn_command_are_no_witnesses() {
    let other = Site::new();
    let log = other.directory.open_log().unwrap();
    (1..20).for_each(|index| append(&log, index, b"another node's", true));
    let theirs = other.image();
    let command = [&[7; PAGE][..], &theirs[&newest_wal(&theirs)]].concat();

    let site = Site::new();
    let (image, wal) = crashed(&site, &[b"kept", &command]);
    assert_eq!(site.start(&changed(&image, &wal, |file| file[SECTOR..PAGE].fill(0))), Ok(1));
}

#[test]
fn a_write_ahead_file_that_lost_its_last_synced_write_is_corrupt_if_another_follows_it() {
    let site = Site::new();
    let log = site.open();
    append(&log, 1, b"", true);
    let short = site.image();
    append(&log, 2, b"", true);
    flush(&log);
    append(&log, 3, b"", true);
    let after = site.image();
    drop(log);
    let (mut image, wal) = (short, newest_wal(&after));
    image.insert(wal.clone(), after[&wal].clone());
    assert_eq!(site.start(&image), Err(ErrorCode::Corrupt));
}

#[test]
fn a_deleted_write_ahead_file_that_comes_back_torn_is_ignored() {
    let site = Site::new();
    let (old, wal) = crashed(&site, &[&[7; 5_000], b""]);
    let log = site.open();
    append(&log, 3, b"", true);
    let mut image = site.image();
    drop(log);
    image.insert(wal.clone(), old[&wal].clone());
    assert_eq!(site.start(&changed(&image, &wal, |file| file[PAGE..].fill(0))), Ok(3));
}

#[test]
fn without_stamps_only_a_commit_index_may_be_missing_before_a_whole_record() {
    let site = Site::new();
    let log = site.open();
    let mut ends = vec![0];
    for index in [Some(1), Some(2), None, Some(3)] {
        let (mut batch, mut options) = (WriteBatch::default(), WriteOptions::default());
        if let Some(index) = index {
            let family = log.database.cf_handle(database::ENTRIES).unwrap();
            batch.put_cf(family, (index as u64).to_be_bytes(), entry(index, b"data"));
        }
        batch.put("hard_state", [1; 20]);
        options.set_sync(index.is_some());
        log.database.write_opt(batch, &options).unwrap();
        let image = site.image();
        ends.push(image[&newest_wal(&image)].len());
    }
    let image = site.image();
    drop(log);
    let without = |write: usize| {
        changed(&image, &newest_wal(&image), |file| file[ends[write]..ends[write + 1]].fill(0))
    };
    let found = [0, 1, 2, 3].map(|write| site.start(&without(write)));
    assert_eq!(found, [Err(ErrorCode::Corrupt), Err(ErrorCode::Corrupt), Ok(2), Ok(2)]);
}

/// A crashed log before and after each of a few flushes, with how many entries it has.
fn flushes(site: &Site) -> Vec<(Image, Image, usize)> {
    let log = site.open();
    let step = |index| {
        append(&log, index, b"data", true);
        let before = site.image();
        flush(&log);
        eventually_deleted(site, &newest_wal(&before));
        (before, site.image(), index)
    };
    (1..=5).map(step).collect()
}

fn eventually_deleted(site: &Site, name: &str) {
    let is_deleted = |_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        !site.log_path().join(name).exists()
    };
    assert!((0..60_000).any(is_deleted), "{name} was never deleted");
}

#[test]
fn every_tear_of_a_manifest_opens_with_every_entry() {
    let site = Site::new();
    for (before, after, count) in flushes(&site) {
        // No file goes until the manifest has been synced.
        let name = manifest_name(&after);
        let added = before[&name].len()..after[&name].len();
        let image: Image = before.into_iter().chain(after).collect();
        // The last sync may have ended at any record, and any of the later sectors may be lost.
        let mut synced = added.start;
        while synced < added.end {
            let sectors: Vec<_> = units(synced..added.end, SECTOR).collect();
            for lost in 1..1 << sectors.len() {
                let torn = changed(&image, &name, |file| {
                    let lost = sectors.iter().enumerate().filter(|(bit, _)| lost >> bit & 1 == 1);
                    lost.for_each(|(_, sector)| file[sector.clone()].fill(0));
                });
                let found =
                    if synced == added.start { site.start(&torn) } else { site.read(&torn) };
                assert_eq!(found, Ok(count), "sectors {lost:b} of {sectors:?}");
            }
            let short = changed(&image, &name, |file| file.truncate(synced + 9));
            assert_eq!(site.read(&short), Ok(count), "cut after {synced}");
            synced = records::read(&image[&name], synced).unwrap().end;
        }
    }
}

#[test]
fn damage_to_a_synced_manifest_is_corrupt_unless_it_costs_nothing() {
    let site = Site::new();
    let steps = flushes(&site);
    // After a start the manifest is a new one, whose first records describe the run before.
    let log = site.open();
    let restarted = site.image();
    drop(log);
    let (_, flushed, count) = steps.last().unwrap();
    for image in [flushed, &restarted] {
        let (name, mut refused) = (manifest_name(image), 0);
        let len = image[&name].len();
        let cuts = (0..len).step_by(13).map(|at| changed(image, &name, |it| it.truncate(at)));
        let holes = units(0..len, SECTOR).map(|hole| changed(image, &name, |it| it[hole].fill(0)));
        for (number, damaged) in cuts.chain(holes).enumerate() {
            match if number % 16 == 0 { site.start(&damaged) } else { site.read(&damaged) } {
                Err(ErrorCode::Corrupt) => refused += 1,
                found => assert_eq!(found, Ok(*count), "damage {number} of {name}"),
            }
        }
        assert!(refused > len / 26, "only {refused} were refused");
    }
}

#[test]
fn a_first_start_that_a_power_cut_tore_is_finished() {
    let site = Site::new();
    let image = site.image();
    let torn = changed(&image, &newest_wal(&image), |file| file[10..].fill(0));
    site.install(&changed(&torn, &manifest_name(&image), |file| {
        file.extend([9, 9, 9, 9, 1, 0, 1, 9])
    }));
    let Site { directory, root } = site;
    drop(directory);
    fs::rename(root.path().join("identity"), root.path().join("identity.new")).unwrap();
    let directory = DataDir::open_or_create(DirLock::create(root.path()).unwrap().into()).unwrap();
    assert_eq!(entries(&Arc::new(directory).open_log().unwrap()), 0);
}
