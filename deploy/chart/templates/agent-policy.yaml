# Confines each agent to its own node, which the API server knows from the token that it was given.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: patchbay-agent
  labels: {{ include "patchbay.labels" "patchbay-agent" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [''], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
      - {apiGroups: [''], apiVersions: [v1], resources: [events], operations: [CREATE, UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
      - apiGroups: [patchbay.dev]
        apiVersions: ['*']
        resources: [patchbaynodes, addressclaims, neutronports, podattachments]
        operations: [CREATE, UPDATE, DELETE]
      - {apiGroups: [patchbay.dev], apiVersions: ['*'], resources: [diagnosticsessions, diagnosticsessions/status], operations: [UPDATE, DELETE]}
      - {apiGroups: [whereabouts.cni.cncf.io], apiVersions: ['*'], resources: [ippools], operations: [UPDATE]}
      - {apiGroups: [crd.antrea.io], apiVersions: ['*'], resources: [ippools/status], operations: [UPDATE]}
      - {apiGroups: [resource.k8s.io], apiVersions: ['*'], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [resource.k8s.io], apiVersions: ['*'], resources: [resourceclaims/status], operations: [UPDATE]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:patchbay-agent'
    # A Pod waits for this write. The validations below would allow it, and are a large part of its cost.
    - name: not-a-new-claim-for-its-own-node
      expression: >-
        request.operation != 'CREATE' || request.resource.resource != 'addressclaims' ||
        size(object.spec.holders) != 1 || object.spec.holders[0].node == '' ||
        object.spec.holders[0].node != request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: resource
      expression: "request.resource.group == 'crd.antrea.io' ? 'antrea-ippools' : request.resource.resource"
    # The object before and after the write, where there is one.
    - name: objects
      expression: '[dyn(oldObject), dyn(object)].filter(one, one != null)'
    - name: foreignHolders
      expression: >-
        [dyn(oldObject), dyn(object)].map(one, one == null ? [] : one.spec.holders.filter(holder, holder.node != variables.node))
    - name: ownerPrefix
      expression: "'patchbay/1/' + variables.node + '/'"
    - name: foreignEntries
      expression: >-
        variables.objects.map(one, one.?status.?ipAddresses.orValue([]).filter(entry,
          !entry.?owner.?pod.?containerID.orValue('').startsWith(variables.ownerPrefix)))
    - name: foreignDevices
      expression: >-
        variables.objects.map(one, one.?status.?devices.orValue([]).filter(device,
          device.driver != 'net.patchbay.dev' || device.pool != variables.node))
  validations:
    - message: an agent's token must be bound to a Pod on a node
      reason: Forbidden
      expression: variables.node != ''
    - message: an agent may write only its own node's PatchbayNode
      reason: Forbidden
      expression: >-
        variables.resource != 'patchbaynodes' || variables.objects.all(one, one.metadata.name == variables.node)
    - message: an agent may write only its own node's Pods and NeutronPorts
      reason: Forbidden
      expression: >-
        !(variables.resource in ['pods', 'neutronports']) ||
        variables.objects.all(one, one.spec.?nodeName.orValue('') == variables.node)
    - message: an agent may answer and delete only its own node's DiagnosticSessions
      reason: Forbidden
      expression: >-
        variables.resource != 'diagnosticsessions' || variables.objects.all(one, one.spec.request.nodeName == variables.node)
    - message: an agent may write only network-status and its own condition on a Pod
      reason: Forbidden
      expression: >-
        variables.resource != 'pods' || (
          ['labels', 'finalizers', 'ownerReferences'].all(key, object.metadata[?key] == oldObject.metadata[?key]) &&
          variables.objects.all(one,
            one.metadata.?annotations.orValue({}).all(key, key == 'k8s.v1.cni.cncf.io/network-status' ||
              object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]) &&
            one.status.all(key, key == 'conditions' || object.status[?key] == oldObject.status[?key]) &&
            one.status.?conditions.orValue([]).all(condition,
              condition.type in ['patchbay.dev/NetworksReady', 'patchbay.dev/NetworksObserved'] ||
              variables.objects.all(other, condition in other.status.?conditions.orValue([])))))
    # Readers find a Pod's record by this name, so one that an agent makes for another node's Pod is never read.
    - message: an agent may write only its own node's PodAttachments, each named after the Pod that owns it
      reason: Forbidden
      expression: >-
        variables.resource != 'podattachments' || (
          variables.objects.all(one, one.spec.nodeName == variables.node &&
            one.metadata.name == one.metadata.name.split('.')[0] + '.' + variables.node) &&
          (request.operation != 'CREATE' || (!has(object.metadata.finalizers) &&
            object.metadata.?ownerReferences.orValue([]).map(owner, owner.kind + '/' + owner.name + '/' + owner.uid) ==
              ['Pod/' + object.spec.podName + '/' + object.metadata.name.split('.')[0]])))
    # An owner that does not exist has the garbage collector delete the object, and a finalizer keeps it for good.
    - message: an agent may not change the owners or finalizers of an AddressClaim, an IPPool or a PodAttachment
      reason: Forbidden
      expression: >-
        !(variables.resource in ['addressclaims', 'ippools', 'podattachments']) || request.operation != 'UPDATE' ||
        ['ownerReferences', 'finalizers'].all(key, object.metadata[?key] == oldObject.metadata[?key])
    - message: an agent may add and remove only its own node's holders of an AddressClaim
      reason: Forbidden
      expression: >-
        variables.resource != 'addressclaims' || variables.foreignHolders[0] == variables.foreignHolders[1]
    - message: an agent may join another node's AddressClaim only through the IPAMClaim or the VM that keeps it
      reason: Forbidden
      expression: >-
        variables.resource != 'addressclaims' || size(variables.foreignHolders[0]) == 0 || object == null || (
          object.spec.address == oldObject.spec.address &&
          (!has(object.spec.keeper) || object.spec.?keeper == oldObject.spec.?keeper) &&
          (size(object.spec.holders) <= size(oldObject.spec.holders) ||
            oldObject.spec.?keeper.?kind.orValue('StatefulSet') != 'StatefulSet'))
    - message: an agent may add or remove one allocation of an IPPool at a time
      reason: Forbidden
      expression: >-
        variables.resource != 'ippools' || (object.spec.range == oldObject.spec.range &&
          size(object.spec.allocations) <= size(oldObject.spec.allocations) + 1 &&
          size(oldObject.spec.allocations.filter(key, object.spec.allocations[?key] != oldObject.spec.allocations[?key])) <= 1)
    - message: an agent may add and remove only its own node's addresses in Antrea's IPPools
      reason: Forbidden
      expression: >-
        variables.resource != 'antrea-ippools' || variables.foreignEntries[0] == variables.foreignEntries[1]
    - message: an agent may write only Patchbay's ResourceSlices of its own node
      reason: Forbidden
      expression: >-
        variables.resource != 'resourceslices' || variables.objects.all(one,
          one.spec.driver == 'net.patchbay.dev' && one.spec.?nodeName.orValue('') == variables.node &&
          one.spec.pool.name == variables.node)
    - message: an agent may write only the status of its own node's devices in a ResourceClaim
      reason: Forbidden
      expression: >-
        variables.resource != 'resourceclaims' || (variables.foreignDevices[0] == variables.foreignDevices[1] &&
          variables.objects.all(one, one.status.all(key, key == 'devices' || object.status[?key] == oldObject.status[?key])))
    - message: an agent may write only the Leases of live updates
      reason: Forbidden
      expression: >-
        variables.resource != 'leases' || variables.objects.all(one, one.metadata.name.startsWith('patchbay-live-update-'))
    - message: an agent may write Events only in its own node's name
      reason: Forbidden
      expression: >-
        variables.resource != 'events' || variables.objects.all(one,
          one.?source.?host.orValue('') == variables.node && one.?source.?component.orValue('') == 'patchbay')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: patchbay-agent
  labels: {{ include "patchbay.labels" "patchbay-agent" }}
spec:
  policyName: patchbay-agent
  validationActions: [Deny]
