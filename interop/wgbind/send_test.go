package wgbind

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"golang.zx2c4.com/wireguard/conn"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// The batch has runs, of which one is too long for a message and one too large for the link.
// It comes back to a caller with little room.
func TestABatchKeepsItsDatagramsBothWays(t *testing.T) {
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := rig.Pair(t, testenv.Options{})
		var receive []conn.ReceiveFunc
		bind := rig.Open(t, p.A.Host, func() (b *Bind, err error) {
			b = New(dgram.Config{Path: path, Interface: p.A.Name}, netip.Addr{})
			receive, _, err = b.Open(51820)
			return b, err
		})
		client := rig.ListenUDP(t, p.B.Host, rig.IPv4.Addr(p.B, 0))
		_, err := client.WriteToUDPAddrPort([]byte("ping"), rig.IPv4.Addr(p.A, 51820))
		rig.Check(t, err)
		bufs, sizes, from := [][]byte{make([]byte, 100), make([]byte, 100)}, make([]int, 2), make([]conn.Endpoint, 2)
		_, err = receive[0](bufs, sizes, from)
		rig.Check(t, err)
		rig.Check(t, bind.Send([][]byte{[]byte("pong")}, from[0]))
		rig.Read(t, client)

		var batch [][]byte
		for i, size := range slices.Concat([]int{32, 148}, slices.Repeat([]int{1312}, 70), []int{96}, slices.Repeat([]int{2000}, 9)) {
			batch = append(batch, bytes.Repeat([]byte{byte(i)}, size))
		}
		rig.Check(t, bind.Send(batch, from[0]))
		for i, want := range batch {
			got, source := rig.Read(t, client)
			if !bytes.Equal(got, want) {
				t.Fatalf("datagram %d has %d bytes, from %x", i, len(got), got[:1])
			}
			_, err := client.WriteToUDPAddrPort(got[:1], source)
			rig.Check(t, err)
		}
		for next := 0; next < len(batch); {
			n, err := receive[0](bufs, sizes, from)
			rig.Check(t, err)
			for i := range n {
				if sizes[i] != 1 || int(bufs[i][0]) != next {
					t.Fatalf("reply %d is %x", next, bufs[i][:sizes[i]])
				}
				next++
			}
		}
	})
}
