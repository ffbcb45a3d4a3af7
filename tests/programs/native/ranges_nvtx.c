#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxRangeId_t whole = nvtxRangeStartA("whole");
    for (int i = 0; i < 3; i++) {
        nvtxRangePushA("outer");
        nvtxDomainRangePushEx(domain, &attributes);
        usleep(10000);
        nvtxDomainRangePop(domain);
        nvtxRangePop();
    }
    nvtxRangeEnd(whole);
}
