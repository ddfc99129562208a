package packet

import (
	"fmt"
	"testing"
)

func benchmark(b *testing.B, fn func(b *testing.B, h *Header, frame, payload []byte)) {
	b.Helper()
	for _, name := range []string{"ipv4", "ipv6"} {
		for _, size := range []int{64, 1400} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				h := NewHeader(flows[name])
				fn(b, &h, make([]byte, 2048), random(size))
			})
		}
	}
}

// BenchmarkCopy is the floor: header and payload, with no checksum.
func BenchmarkCopy(b *testing.B) {
	benchmark(b, func(b *testing.B, h *Header, frame, payload []byte) {
		for range b.N {
			copy(frame[copy(frame, h.raw[:min(h.Len(), len(h.raw))]):], payload)
		}
	})
}

func BenchmarkPut(b *testing.B) {
	benchmark(b, func(b *testing.B, h *Header, frame, payload []byte) {
		for range b.N {
			h.Put(frame, payload, 0)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	benchmark(b, func(b *testing.B, h *Header, frame, payload []byte) {
		frame = frame[:h.Put(frame, payload, 0)]
		m := new(Message)
		for range b.N {
			if !Parse(m, frame, true) {
				b.Fatal("refused")
			}
		}
	})
}

func BenchmarkParseRun(b *testing.B) {
	for _, name := range []string{"ipv4", "ipv6"} {
		b.Run(name, func(b *testing.B) {
			h, mem, descs, ms := NewHeader(flows[name]), make([]byte, 64*576), make([]Desc, 64), make([]Message, 64)
			for i := range descs {
				descs[i] = Desc{Addr: uint64(i * 576), Len: uint32(h.Put(mem[i*576:], random(64), 0))}
			}
			for n := 0; n < b.N; n += len(descs) {
				if ParseRun(ms, mem, descs) != len(descs) {
					b.Fatal("refused")
				}
			}
		})
	}
}
