//! The scan of RocksDB's write-ahead files and manifest after a crash.

use raftwright::fuzzing::{FILLER, WalWriter, append_record, scan_manifest, scan_wals};

use crate::{
    forge::splice,
    tape::{Tape, seed},
};

const SECTOR: usize = 512;

/// Any bytes, with valid checksums or without. What the scan keeps must pass a second scan whole.
pub fn arbitrary(tape: &mut Tape<'_>) {
    let file = |tape: &mut Tape<'_>| {
        let mut file = Vec::new();
        for _ in 0..tape.below(4) {
            let (padding, start) = (tape.pick(&[0, 0, 500, 32_740, 40_000]), tape.piece());
            append_record(&mut file, &[start, &vec![1; padding]].concat());
        }
        file.resize(file.len() + tape.pick(&[0, 0, 3, 4_096]), FILLER);
        if tape.flag() { splice(tape, &file) } else { file }
    };
    let mut files = [file(tape), file(tape)];
    if let Some(len) = scan_manifest(&files[0]) {
        assert_eq!(scan_manifest(&files[0][..len]), Some(len));
    }
    if let Some(lengths) = scan_wals(&files) {
        files.iter_mut().zip(&lengths).for_each(|(file, &len)| file.truncate(len));
        assert_eq!(scan_wals(&files), Some(lengths));
    }
}

pub fn arbitrary_seeds() -> Vec<Vec<u8>> {
    let batch = |sequence| [sequence, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];
    let (first, second) = (batch(1), [&[3][..], &batch(2)].concat());
    vec![seed(&[2, 0], &[&first, &second, &[1, 0, 0]]), seed(&[1, 0], &[&[3, 9, 10, 5], &[0, 0]])]
}

/// Writes, and then sectors that read as zeros or as filler. If none had been synced, the log must
/// open as of the first write that lost one. If one had, and the last write is whole, it must be
/// refused.
pub fn torn(tape: &mut Tape<'_>) {
    let (mut writer, mut ends, mut synced) = (WalWriter::default(), vec![0], 0);
    let count = 1 + tape.below(8);
    for number in 1..=count {
        let len = tape.pick(&[0, 400, 4_000, 32_600, 66_000]) + 20 + tape.below(256);
        let sync = tape.flag();
        writer.write(&vec![tape.byte(); len], sync);
        ends.push(writer.file.len());
        if sync && number < count {
            synced = writer.file.len();
        }
    }
    let (sound, last) = (&writer.file, ends[count - 1]);
    let (mut file, is_hole) = (sound.clone(), tape.flag());
    let losable = if is_hole { 0..synced } else { synced..file.len() };
    let blank = tape.pick(&[0, FILLER]);
    for _ in 0..tape.below(4) {
        let sector = (losable.start + tape.below(losable.len().min(1 << 16))) / SECTOR * SECTOR;
        file[sector.max(losable.start)..(sector + SECTOR).min(losable.end)].fill(blank);
    }
    if blank == FILLER {
        file.resize((file.len() + 1).next_multiple_of(4_096), FILLER);
    } else if !is_hole && tape.flag() {
        file.truncate(file.len() - tape.below((file.len() - last).min(1 << 16)));
    }
    let whole = ends.iter().rfind(|&&end| file.get(..end) == Some(&sound[..end])).copied();
    let expected = whole.filter(|&whole| whole >= synced).map(|whole| vec![whole]);
    assert_eq!(scan_wals(&[file]), expected);
}

pub fn torn_seeds() -> Vec<Vec<u8>> {
    let writes = [2, 2, 0, 1, 7, 1, 0, 0, 7, 3, 0, 1, 7];
    let losses = [[0, 0], [1, 0], [0, 1], [1, 1]];
    losses.map(|loss| [&writes[..], &loss, &[1, 0, 9, 0]].concat()).into()
}
