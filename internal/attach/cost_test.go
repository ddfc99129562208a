//go:build linux

package attach_test

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

// These benchmarks time the library alone, through the public API. The endpoint
// is real, and the benchmark takes the kernel's part on its rings, which is
// timed too. All three cycle through the same number of frames.
const (
	frames, frameSize       = 256, 2048
	headerSize, payloadSize = 42, 64
)

func TestMain(m *testing.M) { testenv.Main(m) }

// instant is a device that has sent everything by the end of each kick.
type instant struct {
	batch.Device
	completion *xdp.Ring[uint64]
}

func (d instant) Kick() error {
	tx, done := d.TX(), d.completion.Produced()
	end := tx.Produced()
	for next := tx.Consumed(); next != end; {
		descs := tx.Span(next, end)
		addrs := d.completion.Span(done, done+uint32(len(descs)))
		for i := range addrs {
			addrs[i] = descs[i].Addr
		}
		next, done = next+uint32(len(addrs)), done+uint32(len(addrs))
	}
	tx.Release(end)
	d.completion.Publish(done)
	return nil
}

func onMemory(b *testing.B) (*dgram.Endpoint, *fastpath.Receiver) {
	p := nettest.Pair(b, testenv.Options{})
	config := dgram.Config{Path: dgram.PathXDP, RxRing: frames, TxRing: frames}
	e := dgramtest.Dial(b, p.A.Host, config, nettest.IPv4.Addr(p.B, 9))
	lease := attach.Intercept(reflect.ValueOf(e), func(l *fastpath.Lease) batch.Device {
		return instant{l.TX.Device, l.RX()[0].UMEM().Completion}
	})
	return e, lease.RX()[0]
}

func sentOnRing(b *testing.B, e *dgram.Endpoint, want int) {
	e.Flush()
	if s := e.Stats(); s.Transmitted != uint64(want) || s.KernelSent != 0 {
		b.Fatalf("%+v, want %d on the ring", s, want)
	}
}

func BenchmarkCostCopy(b *testing.B) {
	mem, header, payload := make([]byte, frames*frameSize), make([]byte, headerSize), make([]byte, payloadSize)
	b.ResetTimer()
	for i := range b.N {
		build(mem[i%frames*frameSize:], header, payload)
	}
}

//go:noinline
func build(frame, header, payload []byte) { copy(frame[copy(frame, header):], payload) }

func BenchmarkCostSend(b *testing.B) {
	e, _ := onMemory(b)
	timeSends(b, e)
}

func timeSends(b *testing.B, e *dgram.Endpoint) {
	payload := make([]byte, payloadSize)
	b.ResetTimer()
	for range b.N {
		if _, err := e.Send(payload, dgram.More); err != nil {
			b.Fatal(err)
		}
	}
	b.StopTimer()
	sentOnRing(b, e, b.N)
}

func BenchmarkCostSendBatch(b *testing.B) {
	e, _ := onMemory(b)
	payloads := make([][]byte, 32)
	for i := range payloads {
		payloads[i] = make([]byte, payloadSize)
	}
	b.ResetTimer()
	for left := b.N; left > 0; left -= len(payloads) {
		if _, _, err := e.SendBatch(payloads[:min(left, len(payloads))], 0); err != nil {
			b.Fatal(err)
		}
	}
	b.StopTimer()
	sentOnRing(b, e, b.N)
}

func BenchmarkCostRecv(b *testing.B) {
	e, rx := onMemory(b)
	umem := rx.UMEM()
	header := packet.NewHeader(packet.Flow{
		Src: netip.MustParseAddrPort("198.18.0.2:9"), Dst: netip.MustParseAddrPort("198.18.0.1:9"), TTL: 64,
	})
	for i := range uint32(frames) {
		addr := *umem.Fill.At(i) + 256
		*rx.Ring.At(i) = xdp.Desc{Addr: addr, Len: uint32(header.Put(umem.Mem[addr:], make([]byte, payloadSize), 0))}
	}
	got, bytes := 0, 0
	count := func(m dgram.Message) { bytes += len(m.Data) }
	b.ResetTimer()
	for got < b.N {
		rx.Ring.Publish(uint32(got + min(64, b.N-got)))
		n, err := e.Recv(count)
		if err != nil {
			b.Fatal(err)
		}
		got += n
	}
	b.StopTimer()
	if bytes != b.N*payloadSize {
		b.Fatalf("received %d bytes in %d datagrams", bytes, b.N)
	}
}
