package napi_test

import (
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestDeferredTakesBothSettingsOfThatVeryInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	own, err := p.A.MAC()
	nettest.Check(t, err)
	runtime.LockOSThread() // the thread ends with the test, and its mounts with it
	nettest.Check(t, unix.Unshare(unix.CLONE_NEWNS))
	nettest.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	fs := nettest.In(t, p.A.Host, func() (int, error) { return unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC) })
	defer func() { _ = unix.Close(fs) }()
	nettest.Check(t, unix.FsconfigCreate(fs))
	mount, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
	nettest.Check(t, err)
	defer func() { _ = unix.Close(mount) }()
	nettest.Check(t, unix.MoveMount(mount, "", unix.AT_FDCWD, "/sys", unix.MOVE_MOUNT_F_EMPTY_PATH))

	for _, setting := range [][2]string{{"napi_defer_hard_irqs", "2"}, {"gro_flush_timeout", "200000"}} {
		if napi.Deferred(p.A.Name, [6]byte(own)) {
			t.Errorf("deferred without %s", setting[0])
		}
		nettest.Check(t, os.WriteFile("/sys/class/net/"+p.A.Name+"/"+setting[0], []byte(setting[1]), 0))
	}
	if !napi.Deferred(p.A.Name, [6]byte(own)) {
		t.Error("not deferred with both")
	}
	if napi.Deferred(p.A.Name, [6]byte{2}) {
		t.Error("another namespace's interface of that name counts")
	}
}
