// Telling the host when calls ran. Each line carries its entry's number, so that none needs a fence.

INLINE void stamp(u32 entry, u32 field, u64 word) {
  u64* const lines = (u64*)HEADER->stamps + entry % STAMPS * STAMP_LINES + 2 * field;
  store_word(&lines[0], line(entry + 1, (u32)word));
  store_word(&lines[1], line(entry + 1, (u32)(word >> 32)));
}

// Returns the call's entry.
OUTLINE u32 stamp_start(u64 label) {
  const u64 time = nanoseconds();
  const u32 entry = (u32)add_word(&mailbox_of(HEADER->own)->stamped, 1);
  stamp(entry, 0, label);
  stamp(entry, 1, time);
  return entry;
}

// The time's lowest bit says whether the call failed.
OUTLINE void stamp_end(u32 entry, int has_failed) { stamp(entry, 2, (nanoseconds() & ~(u64)1) | has_failed); }
