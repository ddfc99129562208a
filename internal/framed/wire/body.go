package wire

import "encoding/binary"

// AppendHandshake appends a packet of a type from Hello to Busy. It offers no
// features, until Offer adds them.
func AppendHandshake(b []byte, t Type, to, from uint32, cookie uint64) []byte {
	b = Header{t, to, uint64(from) << 32}.Append(b)
	return binary.BigEndian.AppendUint64(b, cookie)
}

// Offer sets the features of the handshake packet b.
func Offer(b []byte, f Features) { binary.BigEndian.PutUint32(b[12:], uint32(f)) }

// Features are those that a handshake packet offers.
func (p *Packet) Features() Features { return Features(p.Word) }

// Source is the sender's connection ID in a handshake packet.
func (p *Packet) Source() uint32 { return uint32(p.Word >> 32) }

// Cookie is the cookie in a handshake packet.
func (p *Packet) Cookie() uint64 { return binary.BigEndian.Uint64(p.Body) }

// AppendEntry appends a message of at most MaxEntry bytes to a Packed packet.
func AppendEntry(b []byte, l Level, msg []byte) []byte {
	b = binary.BigEndian.AppendUint16(b, uint16(l)<<14|uint16(len(msg)))
	return append(b, msg...)
}

// PutEntries writes as many of msgs to room as fit, with Level None. It returns
// their number and the bytes used.
func PutEntries(room []byte, msgs [][]byte) (n, used int) {
	for _, msg := range msgs {
		end := used + EntrySize + len(msg)
		if end > len(room) || len(msg) > MaxEntry {
			break
		}
		entry := room[used:end]
		binary.BigEndian.PutUint16(entry, uint16(len(msg)))
		copy(entry[EntrySize:], msg)
		n, used = n+1, end
	}
	return n, used
}

// padMark begins the padding. No entry begins with these two bits.
const padMark = 0xc0

// Pad lengthens a Packed packet to size, which must be more than it has. Its type
// is then Padded.
func Pad(b []byte, size int) []byte {
	return append(append(b, padMark), make([]byte, size-len(b)-1)...)
}

// Run is messages in a row that have the same level and length.
type Run struct {
	Level Level
	Count int
	// Each takes Stride bytes of the body, and begins after Skip of them.
	Stride, Skip int
}

// NextRun returns the run of up to limit messages that begins the body of a
// parsed data packet. It compares the entry headers at a fixed stride. That is
// quicker than following their lengths, where each load waits for the one before.
func NextRun(t Type, body []byte, limit int) Run {
	if t < Packed {
		return Run{Level: Level(t - Data), Count: 1, Stride: len(body)}
	}
	first := binary.BigEndian.Uint16(body)
	n, stride := 1, EntrySize+int(first&MaxEntry)
	for at := stride; n < limit && at+EntrySize <= len(body) && binary.BigEndian.Uint16(body[at:]) == first; at += stride {
		n++
	}
	return Run{Level(first >> 14), n, stride, EntrySize}
}

// Message returns the i'th message. Appending to it cannot overwrite the next.
func (r Run) Message(body []byte, i int) []byte {
	end := (i + 1) * r.Stride
	return body[i*r.Stride+r.Skip : end : end]
}

// NextPlain splits the first message off the entries of a parsed packet, if there is
// one and its level is None.
func NextPlain(entries []byte) (msg, rest []byte, ok bool) {
	if len(entries) < EntrySize || entries[0] > MaxEntry>>8 {
		return nil, entries, false
	}
	end := EntrySize + int(binary.BigEndian.Uint16(entries))
	return entries[EntrySize:end:end], entries[end:], true
}

// countEntries returns the number of entries and where they end. That is 0 unless
// they are well-formed, and fill body exactly or, if it is padded, up to padMark.
func countEntries(body []byte, padded bool) (n, end int) {
	for end+EntrySize <= len(body) && body[end] < padMark {
		// As in NextRun, equal entries are passed at a fixed stride.
		first := binary.BigEndian.Uint16(body[end:])
		stride := EntrySize + int(first&MaxEntry)
		for n, end = n+1, end+stride; end+EntrySize <= len(body) && binary.BigEndian.Uint16(body[end:]) == first; {
			n, end = n+1, end+stride
		}
	}
	if padded && end < len(body) && body[end] >= padMark || !padded && end == len(body) {
		return n, end
	}
	return 0, 0
}

// Range is Count consecutive seqs.
type Range struct {
	First uint64
	Count uint32
}

// End is the seq after the last.
func (r Range) End() uint64 { return r.First + uint64(r.Count) }

// AppendAck appends a Delivered or Committed packet of 1 to MaxRanges ranges.
func AppendAck(b []byte, t Type, to uint32, ranges []Range) []byte {
	b = Header{t, to, uint64(len(ranges))}.Append(b)
	for _, r := range ranges {
		b = binary.BigEndian.AppendUint64(b, r.First)
		b = binary.BigEndian.AppendUint32(b, r.Count)
	}
	return b
}

// Range returns the i'th of an acknowledgement's Count ranges.
func (p *Packet) Range(i int) Range {
	b := p.Body[i*rangeSize:]
	return Range{binary.BigEndian.Uint64(b), binary.BigEndian.Uint32(b[8:])}
}

func (p *Packet) checkRanges() bool {
	if p.Word == 0 || p.Word > MaxRanges || len(p.Body) < int(p.Word)*rangeSize {
		return false
	}
	p.Count = int(p.Word)
	for i := range p.Count {
		if r := p.Range(i); !validRange(r.First, uint64(r.Count)) {
			return false
		}
	}
	return true
}

// VersionOf returns the version of a packet that Parse refused with ErrVersion.
// Version 0 is a version notice, which is never answered.
func VersionOf(b []byte) uint8 { return b[2] }

// AppendNotice appends the answer to a packet of an unknown version.
func AppendNotice(b, refused []byte) []byte {
	b = binary.BigEndian.AppendUint16(b, magic)
	b = append(b, 0, VersionOf(refused), Version, 0, 0, 0)
	return append(b, refused[8:HeaderSize]...)
}

// ParseNotice returns the highest version of a notice's sender, and the Source of
// the handshake packet that it refuses.
func ParseNotice(b []byte) (speaks uint8, source uint32) {
	return b[4], binary.BigEndian.Uint32(b[8:])
}
