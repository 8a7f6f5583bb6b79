// Command ocicni-driver makes the calls that CRI-O's server makes to its CNI library, ocicni.
//
//	ocicni-driver [FLAGS] run|stop|start < sandboxes.json
//
// Its input is a JSON list of sandboxes. "run" and "stop" are the network parts of RunPodSandbox and StopPodSandbox.
// "start" is the start of the server, whose garbage collection spares only the listed sandboxes.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/cri-o/ocicni/pkg/ocicni"
)

type sandbox struct {
	ID          string            `json:"id"`
	Netns       string            `json:"netns"`
	Namespace   string            `json:"namespace"`
	Name        string            `json:"name"`
	UID         string            `json:"uid"`
	Annotations map[string]string `json:"annotations"`
}

// describe names no network, as CRI-O names none: ocicni then assumes whichever is the default now.
func describe(cni ocicni.CNIPlugin, box sandbox) ocicni.PodNetwork {
	annotations := box.Annotations
	if annotations == nil {
		annotations = map[string]string{}
	}
	pod := ocicni.PodNetwork{ID: box.ID, NetNS: box.Netns, Namespace: box.Namespace, Name: box.Name, UID: box.UID}
	pod.RuntimeConfig = map[string]ocicni.RuntimeConfig{cni.GetDefaultNetworkName(): {PodAnnotations: &annotations}}
	return pod
}

// run prints the result that CRI-O takes the Pod's addresses from: that of the status call, not that of ADD.
func run(cni ocicni.CNIPlugin, box sandbox) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	pod := describe(cni, box)
	if _, err := cni.SetUpPodWithContext(ctx, pod); err != nil {
		return undo(cni, box, err)
	}
	status, err := cni.GetPodNetworkStatusWithContext(ctx, pod)
	if err != nil {
		return undo(cni, box, err)
	}
	return json.NewEncoder(os.Stdout).Encode(status[0].Result)
}

func undo(cni ocicni.CNIPlugin, box sandbox, cause error) error {
	if err := stop(cni, box); err != nil {
		return fmt.Errorf("%w; the teardown failed too: %w", cause, err)
	}
	return cause
}

func stop(cni ocicni.CNIPlugin, box sandbox) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return cni.TearDownPodWithContext(ctx, describe(cni, box))
}

// start fails while the default network is not ready. CRI-O puts its collection off until it is.
func start(cni ocicni.CNIPlugin, known []sandbox) error {
	if err := cni.Status(); err != nil {
		return err
	}
	var valid []*ocicni.PodNetwork
	for _, box := range known {
		pod := describe(cni, box)
		valid = append(valid, &pod)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return cni.GC(ctx, valid)
}

func dispatch(cni ocicni.CNIPlugin, verb string, boxes []sandbox) error {
	switch {
	case verb == "start":
		return start(cni, boxes)
	case verb == "run" && len(boxes) == 1:
		return run(cni, boxes[0])
	case verb == "stop" && len(boxes) == 1:
		return stop(cni, boxes[0])
	}
	return fmt.Errorf("expected start with any number of sandboxes, or run or stop with one")
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func main() {
	configs := flag.String("configs", "/etc/cni/net.d", "the folder of CNI configs")
	plugins := flag.String("plugins", "/opt/cni/bin", "the folder of CNI plugins")
	cache := flag.String("cache", "/var/lib/cni", "the folder of libcni's cache")
	flag.Parse()

	var boxes []sandbox
	check(json.NewDecoder(os.Stdin).Decode(&boxes))
	cni, err := ocicni.InitCNINoInotify("", *configs, *cache, *plugins)
	check(err)
	check(dispatch(cni, flag.Arg(0), boxes))
}
