package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const caller, listener, cookie = 0x0a0b0c0d, 0x01020304, 0x1122334455667788

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// vectors returns the table in the specification.
func vectors(t testing.TB) map[string][]byte {
	t.Helper()
	page, err := os.ReadFile("../../../docs/wire-format.md")
	if err != nil {
		t.Fatal(err)
	}
	table := map[string][]byte{}
	for _, row := range regexp.MustCompile("(?m)^\\| (.+) \\| `(f8ab [0-9a-f ]+)` \\|$").FindAllSubmatch(page, -1) {
		table[string(row[1])] = unhex(t, string(row[2]))
	}
	return table
}

func header(t wire.Type, id uint32, word uint64) []byte {
	return wire.Header{Type: t, ID: id, Word: word}.Append(nil)
}

func TestVectors(t *testing.T) {
	packed := wire.AppendEntry(header(wire.Packed, listener, 4), wire.None, []byte("a"))
	packed = wire.AppendEntry(wire.AppendEntry(packed, wire.Delivery, nil), wire.Commit, []byte("bc"))
	padded := wire.Pad(wire.AppendEntry(header(wire.Padded, listener, 7), wire.None, []byte("a")), 22)
	offer := wire.AppendHandshake(nil, wire.Hello, 0, caller, 0)
	wire.Offer(offer, wire.Padding)
	future := wire.AppendHandshake(nil, wire.Hello, 0, caller, 0)
	future[2] = 9
	built := map[string][]byte{
		"Hello":        wire.AppendHandshake(nil, wire.Hello, 0, caller, 0),
		"Cookie":       wire.AppendHandshake(nil, wire.Cookie, caller, listener, cookie),
		"Echo":         wire.AppendHandshake(nil, wire.Echo, listener, caller, cookie),
		"Welcome":      wire.AppendHandshake(nil, wire.Welcome, caller, listener, 0),
		"Busy":         wire.AppendHandshake(nil, wire.Busy, caller, listener, 0),
		`Data 1, "hi"`: append(header(wire.DataType(wire.None), listener, 1), "hi"...),

		"Data 2, empty, asks for Delivered":                     header(wire.DataType(wire.Delivery), listener, 2),
		`Data 3, "hi", asks for Committed`:                      append(header(wire.DataType(wire.Commit), listener, 3), "hi"...),
		`Packed 4 to 6: "a"; empty, Delivered; "bc", Committed`: packed,

		"Hello that offers padding":                 offer,
		`Padded 7: "a", and three bytes of padding`: padded,

		"Delivered 2 and 5":                  wire.AppendAck(nil, wire.Delivered, caller, []wire.Range{{First: 2, Count: 1}, {First: 5, Count: 1}}),
		"Committed 4294967296 to 4294967595": wire.AppendAck(nil, wire.Committed, caller, []wire.Range{{First: 1 << 32, Count: 300}}),

		"End after 6":                          header(wire.End, listener, 6),
		"EndAck":                               header(wire.EndAck, caller, 6),
		"Close after 6":                        header(wire.Close, listener, 6),
		"Reset: the caller is gone":            header(wire.Reset, caller, 0),
		"Probe":                                header(wire.Probe, caller, 0),
		"Notice for that Hello with version 9": wire.AppendNotice(nil, future),
	}
	table := vectors(t)
	if len(table) != len(built) {
		t.Errorf("the page has %d vectors, the test %d", len(table), len(built))
	}
	for name, b := range built {
		if !bytes.Equal(b, table[name]) {
			t.Errorf("%s: built %x, the page has %x", name, b, table[name])
		}
		p, err := wire.Parse(b)
		if strings.HasPrefix(name, "Notice") {
			if speaks, source := wire.ParseNotice(b); !errors.Is(err, wire.ErrVersion) || speaks != 1 || source != caller {
				t.Errorf("%s: %v, version %d, source %x", name, err, speaks, source)
			}
		} else if err != nil || !bytes.Equal(rebuild(&p), unpadded(b, &p)) {
			t.Errorf("%s: parsed as %+v, %v", name, p, err)
		}
	}
}

// unpadded returns b, which was parsed as p, up to its padding.
func unpadded(b []byte, p *wire.Packet) []byte {
	if end := wire.HeaderSize + len(p.Body); p.Type == wire.Padded && b[end] >= 0xc0 {
		return b[:end]
	}
	return b
}

// rebuild encodes what the accessors say of p. Extensions are left out.
func rebuild(p *wire.Packet) []byte {
	b := p.Append(nil)
	switch {
	case p.Type.IsData():
		body := p.Body
		for range p.Count {
			r := wire.NextRun(p.Type, body, 1)
			level, msg := r.Level, r.Message(body, 0)
			if body = body[r.Stride:]; p.Type >= wire.Packed {
				b = wire.AppendEntry(b, level, msg)
			} else {
				b = append(header(wire.DataType(level), p.ID, p.Word), msg...)
			}
		}
	case p.Type == wire.Delivered || p.Type == wire.Committed:
		var ranges []wire.Range
		for i := range p.Count {
			ranges = append(ranges, p.Range(i))
		}
		b = wire.AppendAck(nil, p.Type, p.ID, ranges)
	case p.Type <= wire.Busy:
		features := b[12:]
		b = wire.AppendHandshake(nil, p.Type, p.ID, p.Source(), p.Cookie())
		copy(b[12:], features)
	}
	return b
}

func TestParse(t *testing.T) {
	for name, c := range map[string]struct {
		packet string
		want   error
	}{
		"empty":                {"", wire.ErrForeign},
		"short header":         {"f8ab 01 10 01020304 00000000000001", wire.ErrForeign},
		"other magic":          {"f8ac 01 10 01020304 0000000000000001", wire.ErrForeign},
		"version 2":            {"f8ab 02 10 01020304 0000000000000001", wire.ErrVersion},
		"unknown type":         {"f8ab 01 7f 01020304 0000000000000001", wire.ErrMalformed},
		"seq 0":                {"f8ab 01 10 01020304 0000000000000000", wire.ErrMalformed},
		"seq 2^63":             {"f8ab 01 10 01020304 8000000000000000", wire.ErrMalformed},
		"entries past 2^63":    {"f8ab 01 13 01020304 7fffffffffffffff 0000 0000", wire.ErrMalformed},
		"no entries":           {"f8ab 01 13 01020304 0000000000000001", wire.ErrMalformed},
		"cut entry":            {"f8ab 01 13 01020304 0000000000000001 0002 61", wire.ErrMalformed},
		"byte after entries":   {"f8ab 01 13 01020304 0000000000000001 0000 00", wire.ErrMalformed},
		"level 3":              {"f8ab 01 13 01020304 0000000000000001 c000", wire.ErrMalformed},
		"one byte of padding":  {"f8ab 01 14 01020304 0000000000000001 0000 c0", nil},
		"any bytes as padding": {"f8ab 01 14 01020304 0000000000000001 0000 ff 0000 01", nil},
		"only padding":         {"f8ab 01 14 01020304 0000000000000001 c000", wire.ErrMalformed},
		"no padding":           {"f8ab 01 14 01020304 0000000000000001 0000", wire.ErrMalformed},
		"unmarked padding":     {"f8ab 01 14 01020304 0000000000000001 0000 00", wire.ErrMalformed},
		"cut padded entry":     {"f8ab 01 14 01020304 0000000000000001 0003 61 c0", wire.ErrMalformed},
		"no ranges":            {"f8ab 01 21 01020304 0000000000000000", wire.ErrMalformed},
		"missing range":        {"f8ab 01 21 01020304 0000000000000002 0000000000000001 00000001", wire.ErrMalformed},
		"empty range":          {"f8ab 01 21 01020304 0000000000000001 0000000000000001 00000000", wire.ErrMalformed},
		"wrapping range":       {"f8ab 01 21 01020304 0000000000000001 ffffffffffffffff 00000002", wire.ErrMalformed},
		"Hello without body":   {"f8ab 01 01 00000000 0a0b0c0d 00000000", wire.ErrMalformed},
		"Hello without source": {"f8ab 01 01 00000000 00000000 00000000 0000000000000000", wire.ErrMalformed},
		"End after 2^63":       {"f8ab 01 30 01020304 8000000000000000", wire.ErrMalformed},
		"extended Hello":       {"f8ab 01 01 00000000 0a0b0c0d ffffffff 0000000000000000 abcd", nil},
		"extended ack":         {"f8ab 01 22 01020304 0000000000000001 0000000000000001 00000001 abcd", nil},
		"extended End":         {"f8ab 01 30 01020304 0000000000000000 abcd", nil},
	} {
		if _, err := wire.Parse(unhex(t, c.packet)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

// FuzzParse checks that whatever Parse takes encodes to the same bytes again.
func FuzzParse(f *testing.F) {
	for _, b := range vectors(f) {
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		p, err := wire.Parse(b)
		if errors.Is(err, wire.ErrVersion) && len(wire.AppendNotice(nil, b)) > len(b) {
			t.Fatalf("the notice for %x is longer than it", b)
		}
		if err != nil {
			return
		}
		if again := rebuild(&p); !bytes.HasPrefix(b, again) || p.Type.IsData() && len(again) != len(unpadded(b, &p)) {
			t.Fatalf("%x encodes again as %x", b, again)
		}
	})
}
