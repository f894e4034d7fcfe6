//! The protocol's primitive encodings. A reader borrows from its frame and allocates nothing, whatever a length claims.

pub trait Put {
    fn v64(&mut self, number: i64);
    /// With its length before it, and a NUL after.
    fn string(&mut self, bytes: impl AsRef<[u8]>);
    /// By its length a reader can skip the fields that it does not know.
    fn envelope(&mut self, version: u8, write: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    #[inline]
    fn v64(&mut self, number: i64) {
        let mut rest = number as u64;
        while rest >= 0x80 {
            self.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.push(rest as u8);
    }

    #[inline]
    fn string(&mut self, bytes: impl AsRef<[u8]>) {
        self.v64(bytes.as_ref().len() as i64);
        self.extend_from_slice(bytes.as_ref());
        self.push(0);
    }

    #[inline]
    fn envelope(&mut self, version: u8, write: impl FnOnce(&mut Self)) {
        self.extend_from_slice(&[version, 0]);
        let start = self.len();
        write(self);
        let end = self.len();
        self.v64((end - start) as i64);
        // The length goes before the body, where one byte was left for it.
        let extra = self.len() - end - 1;
        let last = self.pop().unwrap_or_default();
        self[start - 1] = last;
        if extra > 0 {
            self[start - 1..].rotate_right(extra);
        }
    }
}

/// Each method gives `None` if the bytes end too soon.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.fixed().map(|[byte]| byte)
    }

    pub fn v64(&mut self) -> Option<i64> {
        let mut number = 0_u64;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number as i64);
            }
        }
        None
    }

    pub fn v32(&mut self) -> Option<i32> {
        self.v64().map(|number| number as i32)
    }

    /// Of a list whose every item has a byte or more.
    pub fn count(&mut self) -> Option<usize> {
        usize::try_from(self.v64()?).ok().filter(|&count| count <= self.0.len())
    }

    /// With its length before it, and nothing after.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let count = self.count()?;
        self.take(count)
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let bytes = self.counted()?;
        self.u8().map(|_| bytes)
    }

    pub fn envelope(&mut self) -> Option<Self> {
        self.v64()?;
        self.counted().map(Self)
    }
}
