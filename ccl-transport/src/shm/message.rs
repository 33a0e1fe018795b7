//! What travels in a ring's cell.

use super::slots::Slot;
use crate::Channel;
use ccl_core::{Rank, Signature};

/// The most payload that travels inside a message.
pub const INLINE_BYTES: usize = 352;

/// The payload that shares a cache line with the ring's stamp.
pub const FIRST_LINE_BYTES: usize = 32;

/// With the ring's stamp before it, the head takes 32 bytes and the whole 384.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Message {
    pub head: Head,
    /// The bytes themselves, or one word whose meaning depends on the form.
    pub payload: [u8; INLINE_BYTES],
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Head {
    /// The form in the top byte, and the payload's length below.
    form_and_bytes: u32,
    pub channel: Channel,
    pub signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The payload is in the message.
    Inline,
    /// The word is a slot, which the sender reuses once the message is released.
    Shown,
    /// The word is a slot, which now is the receiver's to use.
    Given,
    /// The word is an address in the sender's process.
    Loan,
    /// The word is a [`Reply::Limit`].
    Limit,
    /// The word is a [`Reply::Borrowed`].
    Borrowed,
}

/// What a receiver tells a sender.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    /// Send up to this many bytes in all.
    Limit(usize),
    /// This many bytes of the loan were read, and no more will be.
    Borrowed(usize),
}

impl Head {
    #[inline]
    pub fn new(form: Form, bytes: usize, channel: Channel, signature: Signature) -> Self {
        debug_assert!(bytes < 1 << 24);
        Self { form_and_bytes: (form as u32) << 24 | bytes as u32, channel, signature }
    }

    #[inline]
    pub fn form(self) -> Form {
        match self.form_and_bytes >> 24 {
            0 => Form::Inline,
            1 => Form::Shown,
            2 => Form::Given,
            3 => Form::Loan,
            4 => Form::Limit,
            _ => Form::Borrowed,
        }
    }

    #[inline]
    pub fn bytes(self) -> usize {
        (self.form_and_bytes & 0xff_ffff) as usize
    }
}

impl Message {
    #[inline]
    pub fn word(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.payload[..8])
    }
}

/// A message that has come and is not yet consumed. It is valid until then, or until its link makes room.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub(super) peer: Rank,
    pub(super) head: Head,
    /// Its place in the ring, or `None` if it has been set aside.
    pub(super) position: Option<u32>,
    pub(super) word: u64,
    pub(super) data: *const u8,
    pub(super) bytes: usize,
}

impl Arrival {
    /// The sender's call.
    #[inline]
    pub fn signature(&self) -> Signature {
        self.head.signature
    }

    /// The payload, of which a loan has none.
    #[inline]
    pub fn data(&self) -> *const u8 {
        self.data
    }

    /// The payload's length.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the sender offers its buffer in place of a payload.
    #[inline]
    pub fn is_loan(&self) -> bool {
        self.head.form() == Form::Loan
    }

    #[inline]
    pub(crate) fn skip(self, bytes: usize) -> Self {
        Self { data: self.data.wrapping_add(bytes), bytes: self.bytes - bytes, ..self }
    }

    /// The slot that the message hands over.
    #[inline]
    pub(super) fn gift(&self) -> Option<Slot> {
        (self.head.form() == Form::Given).then(|| Slot::from_word(self.word))
    }
}
