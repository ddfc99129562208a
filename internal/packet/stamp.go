package packet

import (
	"encoding/binary"
	"time"
)

// Stamp is a time in the seven bytes that a Message has to spare, as copying a larger
// Message slows every receive. It holds the low bits of the Unix nanoseconds, so it is
// exact for a year. The zero value is no time.
type Stamp [7]byte

// StampOf takes Unix nanoseconds, or 0 for no time.
func StampOf(nanoseconds int64) Stamp {
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], uint64(nanoseconds))
	return Stamp(b[:])
}

// UnixNano undoes StampOf.
func (s Stamp) UnixNano() int64 {
	if s == (Stamp{}) {
		return 0
	}
	var b [8]byte
	copy(b[:], s[:])
	now := time.Now().UnixNano()
	return now + (int64(binary.LittleEndian.Uint64(b[:]))-now)<<8>>8
}
