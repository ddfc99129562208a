//go:build linux

package attach_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// watched counts the entries of all of this process's epoll sets.
func watched() (n int) {
	files, _ := filepath.Glob("/proc/self/fdinfo/*")
	for _, file := range files {
		info, _ := os.ReadFile(file)
		n += strings.Count(string(info), "tfd:")
	}
	return n
}

func TestBusyReceiverLeavesEpollAndComesBack(t *testing.T) {
	dgramtest.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := nettest.Pair(t, testenv.Options{})
		addr := nettest.IPv4.Addr(p.B, 9)
		e := dgramtest.Listen(t, p.B.Host, dgram.Config{Path: path, Interface: p.B.Name}, addr)
		nettest.Check(t, e.SetReadDeadline(time.Now().Add(nettest.Patience)))
		peer := nettest.DialUDP(t, p.A.Host, addr)
		write := func() {
			_, err := peer.Write([]byte("x"))
			nettest.Check(t, err)
		}
		read := func() error {
			_, err := e.Read(make([]byte, 1))
			return err
		}
		awake := watched()
		for range 2 {
			woke := make(chan error, 1)
			go func() { woke <- read() }()
			nettest.Until(t, "the receiver to sleep", func() bool { return watched() > awake })
			write()
			nettest.Check(t, <-woke)
			nettest.Until(t, "the busy receiver to leave epoll", func() bool {
				for range 256 {
					write()
					nettest.Check(t, read())
				}
				return watched() == awake
			})
		}
	})
}
