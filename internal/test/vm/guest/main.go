// Guest is the init of a test VM. It loads the drivers, runs the tests in a
// child, and prints its verdict. It refuses to run anywhere else.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

func main() {
	inVM := os.Getenv(rig.EnvMode) != ""
	config := dgram.Config{Path: dgram.PathXDP, Linger: nettest.Patience}
	config.NoZeroCopy, config.TrustZeroCopy = os.Getenv(rig.EnvNoZeroCopy) != "", os.Getenv(rig.EnvTrustZeroCopy) != ""
	switch {
	case inVM && os.Getpid() == 1:
		if err := runInit(); err != nil {
			fmt.Println("init:", err)
		} else {
			fmt.Println(rig.MarkPass)
		}
		_ = unix.IoctlSetInt(int(os.Stdout.Fd()), unix.TCSBRK, 1) // tcdrain
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	case inVM && os.Getppid() == 1:
		runTests(config)
	case inVM && os.Getenv(envAskHook) != "":
		if err := openAsUser(config, os.Getenv(envAskHook)); err != nil {
			fmt.Println(err)
		}
	case inVM && os.Getenv(envHold) != "":
		config.Pin = os.Getenv(envPin)
		hold(config)
	default:
		fmt.Fprintln(os.Stderr, "this is the init of a test VM: use \"make test-vm\"")
		os.Exit(2)
	}
}

func runTests(config dgram.Config) {
	nic, err := setUpLinks()
	if err != nil {
		fmt.Println("setting up the links:", err)
		os.Exit(1)
	}
	b := bench{
		link:   nic,
		net:    rig.Wire,
		mode:   rig.Mode(os.Getenv(rig.EnvMode)),
		config: config,
	}
	tests := []testing.InternalTest{
		{Name: "Payloads", F: b.testPayloads},
		{Name: "Defaults", F: b.testDefaults},
		{Name: "Conformance", F: b.testConformance},
		{Name: "Queues", F: b.testQueues},
		{Name: "Reopen", F: b.testReopen},
		{Name: "Killed", F: b.testKilled},
		{Name: "SendOnly", F: b.testSendOnly},
		{Name: "LinkDown", F: b.testLinkDown},
		{Name: "Drops", F: testDrops},
		{Name: "Batching", F: b.testBatching},
		{Name: "Depth", F: b.testDepth},
		{Name: "VLAN", F: b.testVLAN},
		{Name: "Priority", F: testPriority},
		{Name: "Jumbo", F: b.testJumbo},
	}
	if b.mode != rig.Generic { // which PathAuto does not take
		tests = append(tests, []testing.InternalTest{
			{Name: "Unnamed", F: b.testUnnamed},
			{Name: "Promotion", F: b.testPromotion},
			{Name: "BusyPoll", F: b.testBusyPoll},
			{Name: "ReusePort", F: b.testReusePort},
			{Name: "Pin", F: b.testPin},
			{Name: "Firewall", F: b.testFirewall},
			{Name: "Hook", F: b.testHook},
			{Name: "Bond", F: b.testBond},
		}...)
	}
	// QEMU's virtio-net has no larger ring to set.
	if driver, _ := os.Readlink(hostSys + "/class/net/" + nic.Name + "/device/driver"); b.mode == rig.ZeroCopy && strings.HasSuffix(driver, "/igb") {
		tests = append(tests, testing.InternalTest{Name: "LargeRing", F: b.testLargeRing})
	}
	testing.Main(regexp.MatchString, tests, nil, nil)
}

func runInit() error {
	if err := mountAll(); err != nil {
		return err
	}
	// The kernel's log puts the marker in order with the kernel's own lines.
	if err := os.WriteFile("/dev/kmsg", []byte("<4>"+rig.MarkInit+"\n"), 0); err != nil {
		return err
	}
	port, err := os.OpenFile("/dev/ttyS1", os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	os.Stdout, os.Stderr = port, port
	if err := loadModules(); err != nil {
		return err
	}
	device, err := nicDevice()
	if err != nil {
		return err
	}
	program := "/" + rig.OtherTests
	if _, err := os.Stat(program); err != nil {
		program = "/init"
	}
	// The kernel passes on the options that only its decompressor knows.
	args := slices.DeleteFunc(os.Args[1:], func(arg string) bool { return arg == "nokaslr" })
	child := exec.Command(program, args...)
	child.Stdout, child.Stderr = port, port
	return errors.Join(child.Run(), unbind(device), checkTaint())
}

// checkTaint finds a warning whose text the console may have lost.
func checkTaint() error {
	taint, err := os.ReadFile("/proc/sys/kernel/tainted")
	if flags := strings.TrimSpace(string(taint)); err == nil && flags != "0" {
		return fmt.Errorf("the kernel is tainted: %s", flags)
	}
	return err
}
