//! A message: as it travels in a ring's cell, as it is written, and as it is read.

use crate::shm::slots::Slot;
use crate::{Channel, Label};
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
    /// The word is a place in the sender's heap, which the receiver has mapped.
    Mapped,
    /// The word is such a place too, to which the receiver may write a transfer with this signature.
    Invitation,
    /// The whole transfer has been written there.
    Written,
    /// Its receiver has [put it back](crate::Links::put_back).
    PutBack,
    /// It came over the network, and is in no ring.
    Remote,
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
            5 => Form::Borrowed,
            6 => Form::Mapped,
            7 => Form::Invitation,
            8 => Form::Written,
            9 => Form::PutBack,
            _ => Form::Remote,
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

/// Room for one message's payload.
#[derive(Clone, Copy)]
pub struct Space {
    pub(crate) data: *mut u8,
    pub(crate) bytes: usize,
    pub(crate) slot: Option<Slot>,
    pub(crate) kind: Room,
}

/// What is worth knowing about a [`Space`] before writing it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    /// This core has it in its cache, or it is short.
    Warm,
    /// Other cores may have read it last.
    Cold,
    /// Only the network reads it, and can as well read the payload [elsewhere](Space::elsewhere).
    Optional,
}

impl Space {
    /// Where to write.
    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.data
    }

    /// What sort of memory it is.
    #[inline(always)]
    pub fn kind(&self) -> Room {
        self.kind
    }

    /// What follows its first `bytes`, to be written apart. Only the whole is published.
    pub fn skip(self, bytes: usize) -> Self {
        Self { data: self.data.wrapping_add(bytes), bytes: self.bytes - bytes, ..self }
    }

    /// Ends the payload with `trailer`, which fixes where the payload lies.
    ///
    /// # Safety
    /// The space must not have been published.
    pub unsafe fn with_trailer(self, trailer: &[u8]) -> Self {
        let start = self.bytes.checked_sub(trailer.len()).expect("the space includes its trailer");
        // SAFETY: the space is the caller's to write, and this is its end.
        unsafe { self.data.add(start).copy_from_nonoverlapping(trailer.as_ptr(), trailer.len()) };
        Self { kind: if self.kind == Room::Optional { Room::Warm } else { self.kind }, ..self }
    }

    /// In place of an [optional](Room::Optional) space, the payload where it lies already.
    ///
    /// # Safety
    /// `data` must hold the payload until the space has been published.
    #[inline(always)]
    pub unsafe fn elsewhere(self, data: *const u8) -> Self {
        debug_assert!(self.kind == Room::Optional);
        // An empty buffer of the caller's may be null.
        if self.bytes == 0 { self } else { Self { data: data.cast_mut(), ..self } }
    }
}

/// A message that has come and is not yet consumed. It is valid until then, or until its link makes room.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub(crate) peer: Rank,
    pub(crate) head: Head,
    /// Its place in the ring, or `None` if it has been set aside.
    pub(crate) position: Option<u32>,
    pub(crate) word: u64,
    pub(crate) data: *const u8,
    pub(crate) bytes: usize,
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

    /// Whether the payload lies in the sender's buffer, so that the sender may [give up](crate::Links::has_given_up).
    #[inline]
    pub fn is_mapped(&self) -> bool {
        self.head.form() == Form::Mapped
    }

    /// Whether it only says that the transfer lies where the sender was invited to write it.
    #[inline]
    pub fn is_written(&self) -> bool {
        self.head.form() == Form::Written
    }

    /// One that is in no ring.
    #[inline]
    pub(crate) fn new(peer: Rank, form: Form, label: Label, data: *const u8, bytes: usize) -> Self {
        Self {
            peer,
            head: Head::new(form, 0, label.channel, label.signature),
            position: None,
            word: 0,
            data,
            bytes,
        }
    }

    /// The same without its last `bytes`.
    pub fn shorten(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.saturating_sub(bytes), ..self }
    }

    #[inline]
    pub(crate) fn skip(self, bytes: usize) -> Self {
        Self { data: self.data.wrapping_add(bytes), bytes: self.bytes - bytes, ..self }
    }

    /// The slot that the message hands over.
    #[inline]
    pub(crate) fn gift(&self) -> Option<Slot> {
        (self.head.form() == Form::Given).then(|| Slot::from_word(self.word))
    }
}
