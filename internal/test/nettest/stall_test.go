package nettest

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestStallBlocksASenderAndLosesNothing(t *testing.T) {
	p := Pair(t, testenv.Options{})
	EachFamily(t, func(t *testing.T, f Family) {
		sink := ListenUDP(t, p.B.Host, f.Addr(p.B, 0))
		source := DialUDP(t, p.A.Host, AddrPort(sink.LocalAddr()))
		Check(t, source.SetWriteBuffer(64<<10))
		release := Stall(t, p.B)
		sent := 0
		for ; ; sent++ {
			Check(t, source.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
			_, err := source.Write(make([]byte, 1000))
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			Check(t, err)
			if sent > 1000 {
				t.Fatal("the sender never ran out of room")
			}
		}
		release()
		for range sent {
			Read(t, sink)
		}
	})
}
