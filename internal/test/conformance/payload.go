package conformance

import (
	"bytes"
	"encoding/binary"
)

// payload is size bytes that start with id, and differ throughout for each id.
func payload(id uint64, size int) []byte {
	p := binary.LittleEndian.AppendUint64(nil, id)
	for x := id; len(p) < size; {
		x = x*6364136223846793005 + 1442695040888963407
		p = binary.BigEndian.AppendUint64(p, x)
	}
	return p[:size]
}

// idOf returns the id of a payload that is intact.
func idOf(p []byte) (id uint64, intact bool) {
	if len(p) < 8 {
		return 0, false
	}
	id = binary.LittleEndian.Uint64(p)
	return id, bytes.Equal(p, payload(id, len(p)))
}
