#version 460
// Adds up the values along a linked list, with no bindings: every buffer is reached by its address.

#extension GL_EXT_buffer_reference : require

layout(local_size_x = 1) in;

layout(buffer_reference) buffer Node;
layout(buffer_reference, buffer_reference_align = 8) buffer Node {
    Node next;
    uint value;
};
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };

layout(push_constant) uniform Push {
    Node first;
    Word sum;
    uint len;
} push;

void main() {
    uint sum = 0u;
    Node node = push.first;
    for (uint i = 0u; i < push.len; i++, node = node.next) sum += node.value;
    push.sum.value = sum;
}
