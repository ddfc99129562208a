// Package wire encodes and decodes the packets of framed endpoints, as
// docs/wire-format.md specifies them.
package wire

import (
	"encoding/binary"
	"errors"
)

// Sizes and limits of the format.
const (
	Version    = 1
	HeaderSize = 16
	// EntrySize is what a message adds to a Packed packet beyond its own bytes.
	EntrySize = 2
	// MaxEntry is the longest message in a Packed packet.
	MaxEntry = 1<<14 - 1
	// MaxRanges keeps an acknowledgement within the 576 bytes that every IP
	// host takes.
	MaxRanges = 40
	// MaxSeq leaves room to add a count to any seq without overflow.
	MaxSeq = 1<<63 - 1

	magic      = 0xf8ab
	cookieSize = 8
	rangeSize  = 12
)

// Type says what a packet is.
type Type uint8

// The packet types. Data is followed by one type for each further Level.
const (
	Hello   Type = 0x01
	Cookie  Type = 0x02
	Echo    Type = 0x03
	Welcome Type = 0x04
	Busy    Type = 0x05

	Data   Type = 0x10
	Packed Type = 0x13
	Padded Type = 0x14

	Delivered Type = 0x21
	Committed Type = 0x22

	End    Type = 0x30
	EndAck Type = 0x31
	Close  Type = 0x32
	Reset  Type = 0x33
	Probe  Type = 0x34
)

// Features are the extensions that an end offers in its handshake packets.
type Features uint32

// Padding says that the end reads Padded packets.
const Padding Features = 1

// Level is the acknowledgement that a message asks for.
type Level uint8

// The levels.
const (
	None Level = iota
	Delivery
	Commit
)

// DataType is the type of a packet whose one message asks for l.
func DataType(l Level) Type { return Data + Type(l) }

// IsData reports whether packets of this type carry messages.
func (t Type) IsData() bool { return t >= Data && t <= Padded }

// Header starts every packet.
type Header struct {
	Type Type
	// ID is the receiver's connection ID. In a Reset it is the sender's, or the
	// one that the sender was taken to have.
	ID uint32
	// Word is a seq, a count or the sender's ID, as Type says.
	Word uint64
}

// Put writes h to the first HeaderSize bytes of b.
func (h Header) Put(b []byte) {
	_ = b[HeaderSize-1]
	binary.BigEndian.PutUint16(b, magic)
	b[2], b[3] = Version, byte(h.Type)
	binary.BigEndian.PutUint32(b[4:], h.ID)
	binary.BigEndian.PutUint64(b[8:], h.Word)
}

// Append appends h to b.
func (h Header) Append(b []byte) []byte {
	b = append(b, make([]byte, HeaderSize)...)
	h.Put(b[len(b)-HeaderSize:])
	return b
}

// Packet is a decoded packet. Body aliases the input, less any padding.
type Packet struct {
	Header
	Body []byte
	// Count is the number of messages in a data packet, or of ranges in an
	// acknowledgement.
	Count int
}

// Why Parse refuses a packet.
var (
	ErrForeign   = errors.New("not a framed packet")
	ErrVersion   = errors.New("unknown version")
	ErrMalformed = errors.New("malformed packet, or one of an unknown type")
)

// Parse checks all of b, so that the accessors of the result cannot fail.
func Parse(b []byte) (p Packet, err error) {
	if err := p.Parse(b); err != nil {
		return Packet{}, err
	}
	return p, nil
}

// Parse is the function of that name in place, as copying the result stalls the CPU.
// After an error p means nothing.
func (p *Packet) Parse(b []byte) error {
	if len(b) < HeaderSize || binary.BigEndian.Uint16(b) != magic {
		return ErrForeign
	}
	if b[2] != Version {
		return ErrVersion
	}
	p.Type, p.ID, p.Word = Type(b[3]), binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint64(b[8:])
	if p.Body, p.Count = b[HeaderSize:], 0; !p.check() {
		return ErrMalformed
	}
	return nil
}

func (p *Packet) check() bool {
	if p.Type.IsData() {
		p.Count = 1
		if p.Type >= Packed {
			var end int
			p.Count, end = countEntries(p.Body, p.Type == Padded)
			p.Body = p.Body[:end]
		}
		return p.Count > 0 && validRange(p.Word, uint64(p.Count))
	}
	switch p.Type {
	case Hello, Cookie, Echo, Welcome, Busy:
		return len(p.Body) >= cookieSize && p.Source() != 0 && (p.ID == 0) == (p.Type == Hello)
	case Delivered, Committed:
		return p.checkRanges()
	case End, EndAck, Close:
		return p.Word <= MaxSeq
	case Reset, Probe:
		return true
	default:
		return false
	}
}

// IsCall reports whether b, which may be anything, looks like a Hello or an Echo.
func IsCall(b []byte) bool {
	return len(b) >= HeaderSize && (Type(b[3]) == Hello || Type(b[3]) == Echo)
}

func validRange(first, count uint64) bool {
	return first > 0 && count > 0 && first <= MaxSeq && first+count-1 <= MaxSeq
}
