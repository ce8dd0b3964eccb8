//! An input, read as a series of choices. Past its end every choice is the first.

/// Ends a piece. Unlike a length before it, this survives the insertion of bytes.
pub const END: &[u8] = b"\xa5\x5a";

pub struct Tape<'a>(pub &'a [u8]);

impl<'a> Tape<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    pub fn number(&mut self) -> u64 {
        u64::from_le_bytes([(); 8].map(|()| self.byte()))
    }

    /// A number below `count`, or 0 if there is none.
    pub fn below(&mut self, count: usize) -> usize {
        let high = if count > 256 { usize::from(self.byte()) } else { 0 };
        (high << 8 | usize::from(self.byte())) % count.max(1)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// The bytes up to the next [`END`].
    pub fn piece(&mut self) -> &'a [u8] {
        let end = self.0.windows(END.len()).position(|window| window == END);
        let (piece, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest.get(END.len()..).unwrap_or_default();
        piece
    }

    pub fn text(&mut self) -> String {
        String::from_utf8_lossy(self.piece()).into()
    }
}

/// A seed: single choices, and then pieces.
pub fn seed(choices: &[u8], pieces: &[&[u8]]) -> Vec<u8> {
    [choices, &pieces.join(END)].concat()
}
