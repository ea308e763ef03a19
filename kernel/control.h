/* Requests that the kernel answers by itself, whatever the context is doing. */
#ifndef AFRESH_CONTROL_H
#define AFRESH_CONTROL_H

struct kernel;
struct request;

/* Answers and frees `request`. One of a type that nothing handles gets an error. */
void control_answer(struct kernel *kernel, struct request *request);
void control_receive(struct kernel *kernel);

#endif
