package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// hostSys is sysfs as the test host sees it.
const hostSys = "/tmp/sys"

func mountAll() error {
	for dir, kind := range map[string]string{"/dev": "devtmpfs", "/proc": "proc", "/sys": "sysfs", "/tmp": "tmpfs"} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), unix.Mount(kind, dir, kind, 0, "")); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}
	return nil
}

func loadModules() error {
	paths, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return nil
}

// nicDevice returns the sysfs directory of the NIC under test.
func nicDevice() (string, error) {
	link, err := linkByMAC(rig.WireMAC)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks("/sys/class/net/" + link.Attrs().Name + "/device")
}

// unbind removes a device's driver, which makes the kernel warn of what is still in use.
func unbind(device string) error {
	// The NIC comes back once the kernel has taken the test host apart.
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if _, err := linkByMAC(rig.WireMAC); err == nil {
			break
		} else if time.Since(start) > nettest.Patience {
			return fmt.Errorf("something keeps the test host alive: %w", err)
		}
	}
	return os.WriteFile(device+"/driver/unbind", []byte(filepath.Base(device)), 0)
}

func linkByMAC(mac string) (netlink.Link, error) {
	links, err := netlink.LinkList()
	for _, link := range links {
		if link.Attrs().HardwareAddr.String() == mac {
			return link, nil
		}
	}
	return nil, errors.Join(err, fmt.Errorf("no interface has the address %s", mac))
}

// setUpLinks moves the NIC under test into a test host, where the project's
// helpers work on it. The control NIC stays outside.
func setUpLinks() (*testenv.Link, error) {
	control, err := linkByMAC(rig.ControlMAC)
	if err != nil {
		return nil, err
	}
	host, err := testenv.NewHost()
	if err != nil {
		return nil, err
	}
	nic, err := moveNIC(rig.NIC{ID: "nic", MAC: rig.WireMAC}, host)
	if err := errors.Join(err, rig.Up(control, rig.Control.Guest)); err != nil {
		return nil, err
	}
	nic.IPv4, nic.IPv6 = rig.Wire.Guest(false), rig.Wire.Guest(true)
	return nic, host.Do(func() error {
		wire, err := netlink.LinkByIndex(nic.Index)
		if err != nil {
			return err
		}
		return errors.Join(rig.Up(wire, rig.Wire.Guest), os.Mkdir(hostSys, 0o755), unix.Mount("sysfs", hostSys, "sysfs", 0, ""))
	})
}
