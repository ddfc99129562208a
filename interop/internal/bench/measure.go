package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/testenv"
)

// entry is a program, by its index, on a kind of socket.
type entry struct {
	program int
	kind    kind
}

// sample is what one run found.
type sample struct {
	rate     float64 // of what the program counts, a second
	cpu      float64 // µs for each, of the server and the kernel's threads
	byKernel float64 // datagrams for each that the server's UDP stack carried
}

// measure runs e on hosts of its own.
func measure(e entry, o options) (s sample, err error) {
	pair, err := testenv.NewPair(testenv.Options{})
	if err != nil {
		return s, err
	}
	defer pair.Close()
	shared, err := os.CreateTemp("", "counter")
	if err != nil {
		return s, err
	}
	defer shared.Close()
	if err := errors.Join(os.Remove(shared.Name()), shared.Truncate(int64(os.Getpagesize()))); err != nil {
		return s, err
	}
	count, mem, err := mapCounter(int(shared.Fd()))
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, unix.Munmap(mem)) }()

	server, err := start(pair.A.Host, e, true, shared)
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	peer, err := start(pair.B.Host, e, false, shared)
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, peer.stop()) }()
	return watch(pair.A.Host, append(kernelThreads(), server.Process.Pid), count, o)
}

func watch(h *testenv.Host, pids []int, count *atomic.Uint64, o options) (sample, error) {
	const patience = 10 * time.Second
	awaitWork := func(from uint64) {
		for start := time.Now(); count.Load() == from && time.Since(start) < patience; {
			time.Sleep(time.Millisecond)
		}
	}
	awaitWork(0)
	time.Sleep(o.warmUp)

	udpBefore, errBefore := h.UDPCounters()
	start, before, cpuBefore := time.Now(), count.Load(), cpuTime(pids)
	time.Sleep(o.duration)
	awaitWork(before)
	seconds, done, cpu := time.Since(start).Seconds(), float64(count.Load()-before), cpuTime(pids)-cpuBefore
	udp, err := h.UDPCounters()
	if done == 0 {
		return sample{}, errors.New("nothing got through")
	}
	carried := udp.InDatagrams + udp.OutDatagrams - udpBefore.InDatagrams - udpBefore.OutDatagrams
	return sample{rate: done / seconds, cpu: float64(cpu.Microseconds()) / done, byKernel: float64(carried) / done}, errors.Join(errBefore, err)
}

// process plays a role.
type process struct {
	*exec.Cmd
	input io.Closer
}

// start returns once the role is ready.
func start(h *testenv.Host, e entry, serves bool, counter *os.File) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	core, err := coreFor(serves)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("taskset", "-c", fmt.Sprint(core), self)
	cmd.Env = append(os.Environ(), roleVar+"="+fmt.Sprintf(roleFormat, e.program, serves, e.kind), "QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING=true")
	cmd.Stderr = os.Stderr
	cmd.ExtraFiles = []*os.File{counter}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := h.Start(cmd); err != nil {
		return nil, err
	}
	p := &process{cmd, input}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		return nil, errors.Join(err, p.stop())
	}
	return p, nil
}

func (p *process) stop() error { return errors.Join(p.input.Close(), p.Wait()) }
