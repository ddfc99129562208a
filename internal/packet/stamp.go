package packet

import (
	"encoding/binary"
	"time"
)

// Stamp fills the seven bytes that a Message has to spare, as copying a larger Message
// slows every receive. Its top bit says that the message was received. The others are the
// low bits of a time in Unix nanoseconds, or zero for none. It is exact from 386 days ago
// to 31 days ahead.
type Stamp [7]byte

const receivedBit = 0x80

// StampOf takes Unix nanoseconds, or 0 for no time.
func StampOf(nanoseconds int64) Stamp {
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], uint64(nanoseconds))
	b[6] &^= receivedBit
	return Stamp(b[:])
}

// UnixNano undoes StampOf.
func (s Stamp) UnixNano() int64 {
	s[6] &^= receivedBit
	if s == (Stamp{}) {
		return 0
	}
	var b [8]byte
	copy(b[:], s[:])
	const bits, ahead = 55, 31 * 24 * time.Hour // for a clock that was set back
	latest := time.Now().Add(ahead).UnixNano()
	return latest - (latest-int64(binary.LittleEndian.Uint64(b[:])))&(1<<bits-1)
}

// MarkReceived makes Received true.
func (s *Stamp) MarkReceived() { s[6] |= receivedBit }

// Received reports whether the message was marked so.
func (s *Stamp) Received() bool { return s[6]&receivedBit != 0 }
