package plain

import (
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func listen(t *testing.T, o layer.Options) *Conn {
	t.Helper()
	o.Network = "udp4"
	c, err := Open(o, errors.ErrUnsupported)
	nettest.Check(t, err)
	t.Cleanup(func() { nettest.Check(t, c.Abort()) })
	return c.(*Conn)
}

func TestErrorsOfWindowsMatchTheUsualErrnos(t *testing.T) {
	for code, want := range map[syscall.Errno]syscall.Errno{
		10040: syscall.EMSGSIZE, 10054: syscall.ECONNREFUSED, 10055: syscall.ENOBUFS, syscall.EPERM: syscall.EPERM,
	} {
		cause := os.NewSyscallError("wsasend", code)
		err := listen(t, layer.Options{}).lane.briefly(func() error { return &net.OpError{Op: "write", Err: cause} })
		if got, _ := errors.AsType[syscall.Errno](err); got != want || !errors.Is(err, code) || err.Error() != cause.Error() {
			t.Errorf("error %d became %q, with errno %d", code, err, got)
		}
	}
}

func TestAnICMPErrorDoesNotFailAListener(t *testing.T) {
	c := listen(t, layer.Options{})
	c.icmpError(syscall.ECONNREFUSED)
	nettest.Check(t, c.TakeICMP())
}

func TestAnIgnoredTOSIsToldOf(t *testing.T) {
	defer func() { ignoresTOS = false }()
	for _, ignoresTOS = range []bool{false, true} {
		if reason := listen(t, layer.Options{TOS: 0xb8}).Info().Reason; strings.Contains(reason, "Config.TOS") != ignoresTOS {
			t.Errorf("Reason is %q", reason)
		}
	}
}
