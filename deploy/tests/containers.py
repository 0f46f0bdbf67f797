"""Runs the chart's rendered pods as Docker containers, the way a kubelet would."""

import json
import secrets
import subprocess

import httpx
from demo_stack import wait_until


def docker(*arguments, **options):
    return subprocess.run(
        ["docker", *arguments], check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout.strip()


def inspect(name):
    return json.loads(docker("inspect", name))[0]


def address(container):
    [network] = inspect(container)["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


class Pods:
    """`claims` gives each claim a folder, and `secret_values` each Secret its keys. The network has no way out."""

    def __init__(self, folder, claims, secret_values):
        self.folder, self.claims, self.secret_values = folder, claims, secret_values
        self.network = f"icesync-test-{secrets.token_hex(4)}"
        self.started = []
        docker("network", "create", "--internal", self.network)

    def start(self, manifests, kind, service):
        """Starts one more pod of a workload, under its Service's name, and returns it once it is ready."""
        pod = manifests[kind, service]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        name = f"{self.network}-{service}-{len(self.started)}"
        options = [f"--name={name}", f"--hostname={name}", f"--network={self.network}", f"--network-alias={service}"]
        options += self.restrictions(pod, container)
        options += [f"--env={each['name']}={self.value(each)}" for each in container.get("env", [])]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        options += [self.mount(name, mount, volumes[mount["name"]], manifests) for mount in container["volumeMounts"]]
        options += [f"--entrypoint={program}" for program in container.get("command", [])]
        self.started.append(name)
        docker("run", "--detach", *options, container["image"], *container["args"])

        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
            if request := container.get(probe, {}).get("httpGet"):
                url = f"http://{address(name)}:{ports[request['port']]}{request['path']}"
                wait_until(f"the {probe} of {name}", lambda url=url: answers(url))
        return name

    @staticmethod
    def restrictions(pod, container):
        security = pod["securityContext"] | container["securityContext"]
        return [
            f"--user={security['runAsUser']}:{security['runAsGroup']}",
            f"--read-only={security['readOnlyRootFilesystem']}",
            f"--security-opt=no-new-privileges={not security['allowPrivilegeEscalation']}",
            *[f"--cap-drop={capability}" for capability in security["capabilities"]["drop"]],
            f"--memory={container['resources']['limits']['memory']}B",
            f"--stop-timeout={pod.get('terminationGracePeriodSeconds', 30)}",
        ]

    def value(self, variable):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            return self.secret_values[reference["name"]][reference["key"]]
        return variable["value"]

    def mount(self, pod, mount, volume, manifests):
        if "emptyDir" in volume:
            return f"--tmpfs={mount['mountPath']}:mode=1777"
        if "configMap" in volume:
            source = self.folder / pod
            source.mkdir()
            for name, text in manifests["ConfigMap", volume["configMap"]["name"]]["data"].items():
                (source / name).write_text(text)
        else:
            source = self.claims[volume["persistentVolumeClaim"]["claimName"]]
        return f"--volume={source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"

    def remove(self):
        """Prints the logs first, which pytest shows if a test has failed."""
        for name in self.started:
            print(f"--- the end of the log of {name}", flush=True)
            subprocess.run(["docker", "logs", "--tail=15", name], check=False)
            subprocess.run(["docker", "rm", "--force", name], check=False)
        docker("network", "rm", self.network)
