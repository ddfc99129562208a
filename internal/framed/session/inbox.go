package session

import (
	"encoding/binary"
	"math/bits"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	firstChunk = 512
	chunkSize  = 128 << 10 // holds the longest datagram
	minBacklog = 4 << 20
	// recordSize precedes each body in a chunk: seq, length, type, and marks.
	// With timeMark, the time of arrival follows.
	recordSize = 8 + 2 + 1 + 1
	ecnMask    = 3
	kernelMark = 4
	timeMark   = 8
	timeSize   = len(layer.Stamp{})
)

// chunk holds received packets back to back.
type chunk struct {
	buf   []byte
	read  int // offset of the next record
	users int // the inbox, and each batch that points into buf
}

// inbox holds what has arrived and is unread. It copies the packets, so that an
// application that holds a batch for long does not hold the link's receive ring,
// which control packets need too.
type inbox struct {
	chunks     queue[*chunk]
	spare      pool[*chunk]
	held, most int // the bytes of chunks, and their limit
	unread     int // messages
	local      netip.Addr
	current    cursor

	batches      pool[*Batch]
	lent         int    // batches taken and not yet returned
	highestTaken uint64 // the highest seq that Take has returned
}

// cursor is what is left of the packet being read, which is in the first chunk.
type cursor struct {
	body    []byte
	seq     uint64
	arrived layer.Stamp
	kind    wire.Type
	marks   uint8
	more    bool
}

// put reports whether there was room for p, which came in m.
func (in *inbox) put(p *wire.Packet, m *layer.Message, kernel bool) bool {
	size, marks := recordSize+len(p.Body), m.ECN&ecnMask
	if kernel {
		marks |= kernelMark
	}
	if m.Stamp != (layer.Stamp{}) {
		size, marks = size+timeSize, marks|timeMark
	}
	if (in.chunks.len() == 0 || (*in.chunks.last()).room() < size) && !in.addChunk(size) {
		return false
	}
	c := *in.chunks.last()
	b := binary.NativeEndian.AppendUint64(c.buf, p.Word)
	b = binary.NativeEndian.AppendUint16(b, uint16(len(p.Body)))
	b = append(b, byte(p.Type), marks)
	if m.Stamp != (layer.Stamp{}) {
		b = append(b, m.Stamp[:]...)
	}
	b = append(b, p.Body...)
	c.buf = b
	in.unread += p.Count
	return true
}

func (c *chunk) room() int { return cap(c.buf) - len(c.buf) }

// addChunk doubles the inbox, up to chunkSize at a time, and reports whether it may.
func (in *inbox) addChunk(need int) bool {
	if in.held >= in.most {
		return false
	}
	size := min(chunkSize, max(firstChunk, in.held, 1<<bits.Len(uint(need))))
	c := in.spare.get()
	if c == nil || cap(c.buf) < size {
		c = &chunk{buf: make([]byte, 0, size)}
	}
	c.users = 1
	in.chunks.push(c)
	in.held += cap(c.buf)
	return true
}

// advance makes sure that the cursor has a message, if c has one left.
func (in *inbox) advance(c *chunk) bool {
	if cur := &in.current; !cur.more && c.read < len(c.buf) {
		b, start := c.buf[c.read:], recordSize
		*cur = cursor{seq: binary.NativeEndian.Uint64(b), kind: wire.Type(b[10]), marks: b[11], more: true}
		if cur.marks&timeMark != 0 {
			cur.arrived, start = layer.Stamp(b[start:]), start+timeSize
		}
		end := start + int(binary.NativeEndian.Uint16(b[8:]))
		cur.body = b[start:end]
		c.read += end
	}
	return in.current.more
}

func (in *inbox) release(c *chunk) {
	if c.users--; c.users == 0 {
		c.buf, c.read = c.buf[:0], 0
		in.spare.put(c)
	}
}
