package packet

import (
	"encoding/binary"
	"time"
)

// A sender on veth invites the receiver to poll by the step of its IPv4 IDs, which no other
// sender has. It thereby promises to pause after each Lap of frames, while those take less
// than FastLap. IPv6 has no such free field, and a trailer would make GRO reorder the flow.
const (
	InvitingStep = 0x9e37 // odd, so that the IDs repeat as late as any
	Lap          = 512
	FastLap      = 2500 * time.Microsecond
)

// ID returns the ID of an untagged IPv4 frame, and otherwise 0.
func ID(frame []byte) uint16 {
	if len(frame) < ethLen+ipv4Len || binary.BigEndian.Uint16(frame[12:]) != typeIPv4 {
		return 0
	}
	return binary.BigEndian.Uint16(frame[ethLen+4:])
}
