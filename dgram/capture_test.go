package dgram_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// readCapture has gopacket verify each record, and describes it.
func readCapture(t *testing.T, file io.Reader) (records []string) {
	t.Helper()
	r, err := pcapgo.NewReader(file)
	nettest.Check(t, err)
	for {
		data, info, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return records
		}
		nettest.Check(t, err)
		p := gopacket.NewPacket(data, r.LinkType(), gopacket.Default)
		udp := p.TransportLayer().(*layers.UDP)
		nettest.Check(t, udp.SetNetworkLayerForChecksum(p.NetworkLayer()))
		if err, bad := p.VerifyChecksums(); err != nil || len(bad) > 0 || udp.Checksum == 0 || time.Since(info.Timestamp).Abs() > time.Hour {
			t.Fatalf("bad record at %v: %v %v", info.Timestamp, err, bad)
		}
		records = append(records, fmt.Sprintf("%v %v %s", p.NetworkLayer().NetworkFlow(), udp.TransportFlow(), udp.Payload))
	}
}

func captureRecord(from, to netip.AddrPort, payload string) string {
	return fmt.Sprintf("%v->%v %d->%d %s", from.Addr(), to.Addr(), from.Port(), to.Port(), payload)
}

func TestCaptureHasEveryKindOfCall(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
			pair := nettest.Pair(t, testenv.Options{})
			var file bytes.Buffer
			peer := nettest.Echo(t, pair.B.Host, f.Addr(pair.B, 9000))
			e := dgramtest.Dial(t, pair.A.Host, dgram.Config{Path: path, Capture: &file, Linger: nettest.Patience}, peer)
			local := nettest.AddrPort(e.LocalAddr())
			payloads := []string{"send", "", "b1", "b2", strings.Repeat("x", f.MaxPayload(65535))}
			_, err1 := e.Send([]byte(payloads[0]), dgram.More)
			_, err2 := e.SendTo(nil, peer, 0)
			_, _, err3 := e.SendBatch([][]byte{[]byte("b1"), []byte("b2")}, 0)
			_, err4 := e.Write([]byte(payloads[4]))
			nettest.Check(t, errors.Join(err1, err2, err3, err4))
			if _, err := e.Send(make([]byte, 2000), 0); !errors.Is(err, syscall.EMSGSIZE) {
				t.Fatalf("oversize send: %v", err)
			}
			var want []string
			for _, p := range payloads {
				want = append(want, captureRecord(local, peer, p))
			}
			for range payloads {
				p, _ := nettest.Read(t, e)
				want = append(want, captureRecord(peer, local, string(p)))
			}
			nettest.Check(t, e.Close())
			if got := readCapture(t, &file); !slices.Equal(got, want) {
				t.Fatalf("got  %.70q\nwant %.70q", got, want)
			}
		})
	})
}

func TestCaptureOfAWildcardListener(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		pair := nettest.Pair(t, testenv.Options{})
		var file bytes.Buffer
		c := dgram.Config{Interface: "veth0", Capture: &file, Linger: nettest.Patience}
		e := dgramtest.Listen(t, pair.A.Host, c, netip.MustParseAddrPort("[::]:9000"))
		local := f.Addr(pair.A, 9000)
		conn := nettest.DialUDP(t, pair.B.Host, local)
		peer := nettest.AddrPort(conn.LocalAddr())
		_, err := conn.Write([]byte("hi"))
		nettest.Check(t, errors.Join(err, e.SetDeadline(time.Now().Add(nettest.Patience))))
		_, err = e.Recv(func(m dgram.Message) {
			_, err1 := e.SendMsg(m, 0)
			_, err2 := e.SendTo(m.Data, m.Peer, 0)
			nettest.Check(t, errors.Join(err1, err2))
		})
		nettest.Check(t, errors.Join(err, e.Close()))
		wildcard := netip.MustParseAddrPort(map[nettest.Family]string{nettest.IPv4: "0.0.0.0:9000", nettest.IPv6: "[::]:9000"}[f])
		want := []string{captureRecord(peer, local, "hi"), captureRecord(local, peer, "hi"), captureRecord(wildcard, peer, "hi")}
		if got := readCapture(t, &file); !slices.Equal(got, want) {
			t.Fatalf("got  %q\nwant %q", got, want)
		}
	})
}

func TestCaptureWriterNeitherHangsNorHides(t *testing.T) {
	const datagrams = 400 // of 60 kB: more than may wait for the writer
	for name, c := range map[string]struct {
		before, after func(t *testing.T, r *io.PipeReader) // the traffic
		linger        time.Duration
		says          string
	}{
		"blocked": {says: "blocked", linger: time.Millisecond},
		"failing": {says: "disk on fire", linger: nettest.Patience, before: func(_ *testing.T, r *io.PipeReader) {
			r.CloseWithError(errors.New("disk on fire"))
		}},
		"slow": {says: "too slow", linger: nettest.Patience, after: func(_ *testing.T, r *io.PipeReader) {
			go func() { _, _ = io.Copy(io.Discard, r) }()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			nettest.NoLeaks(t)
			h := nettest.Host(t)
			r, w := io.Pipe()
			defer r.Close()
			config := dgram.Config{Capture: w, Linger: c.linger}
			e := dgramtest.Dial(t, h, config, nettest.Echo(t, h, netip.MustParseAddrPort("127.0.0.1:0")))
			if c.before != nil {
				c.before(t, r)
			}
			for range datagrams / 2 {
				_, err := e.Write(make([]byte, 60000))
				nettest.Check(t, err)
				nettest.Read(t, e)
			}
			if c.after != nil {
				c.after(t, r)
			}
			if err := e.Close(); err == nil || !strings.Contains(err.Error(), c.says) {
				t.Fatalf("Close: %v", err)
			}
		})
	}
}

func TestCaptureRefusesASharedWriter(t *testing.T) {
	h := nettest.Host(t)
	c, addr := dgram.Config{Capture: new(bytes.Buffer)}, netip.MustParseAddrPort("127.0.0.1:9000")
	dgramtest.Dial(t, h, c, addr)
	err := h.Do(func() error { _, err := c.Listen(t.Context(), "udp", addr.String()); return err })
	if !errors.Is(err, syscall.EINVAL) {
		t.Fatalf("second endpoint: %v", err)
	}
	nettest.ListenUDP(t, h, addr) // the refused endpoint has let go of its port
}
