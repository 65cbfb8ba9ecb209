# drayman's HTTP API. A server gives this document as JSON at /drayman/v1/openapi.json.
# Edit it by hand: TestOpenAPI holds it to the routes.
openapi: "3.1.0"

info:
  title: drayman
  version: "1"
  summary: Many AI models on one machine, behind one scheduler.
  description: |
    A server without `keys` answers loopback and its `trusted_networks` on every route, with no key.
    A server with `keys` wants one, except from `trusted_networks`. Operations whose security names `admin`
    then need a key with `scope: admin`, from any network.

    Replies may gain fields, and enumerations values, so clients should ignore what they do not know.
    In a stream, `x-itemSchema` describes each line, or the data of each event.
  license: {name: Apache-2.0, identifier: Apache-2.0}

servers:
  - {url: /, description: The server that gave this document.}
  - {url: "http://127.0.0.1:8090", description: The default address.}

security: [{bearer: []}, {apiKey: []}]

tags:
  - {name: OpenAI, description: "Fields that are not listed reach the worker byte for byte. On llama.cpp, some of those that OpenAI defines are first rewritten, or refused by name."}
  - {name: Anthropic, description: Fields that are not listed reach the worker byte for byte.}
  - {name: Reranking and OCR, description: Inference for which OpenAI has no route.}
  - {name: llama.cpp, description: "llama-server's own routes, with a `model`. They are queued like any other."}
  - name: Ollama
    description: Ollama's API on the same scheduler. Its routes push, create and blobs answer 501.
  - name: Jobs
    description: "Any inference route makes one for `Prefer: respond-async`. A key sees its own, and an admin's sees all."
  - {name: Batches, description: OpenAI's files and batches. Each line becomes a job.}
  - {name: Health, description: "Reading these loads no model, and keeps none loaded."}
  - {name: Admin, description: Managing one server.}
  - {name: Pass-through, description: "A worker's own routes. A call loads the model, and holds a slot until it ends."}
  - {name: Fleet, description: Nodes that share a PostgreSQL store. A node that is alone answers 404.}
  - name: Dashboard
    description: The page and its data. The routes below /dashboard/ are for this release's own page, and may change.
  - name: Rigs
    description: How `drayman bench` and `tune` borrow the machine. These are for drayman's own commands, and may change.
  - {name: Edge, description: The edge-scheduler-v2 contract.}

paths:
  /v1/models:
    get:
      operationId: listModels
      tags: [OpenAI]
      summary: List the models and their plain aliases
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/ModelList"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/models/{model}:
    parameters: [{$ref: "#/components/parameters/Model"}]
    get:
      operationId: getModel
      tags: [OpenAI]
      summary: Describe a model
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/chat/completions:
    post:
      operationId: chat
      tags: [OpenAI]
      summary: Continue a conversation
      parameters: &inference
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/Prefer"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/Traceparent"}
        - {$ref: "#/components/parameters/ModelQuery"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/completions:
    post:
      operationId: complete
      tags: [OpenAI]
      summary: Continue a text
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/CompletionRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/responses:
    post:
      operationId: respond
      tags: [OpenAI]
      summary: Make a response
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ResponsesRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/responses/input_tokens:
    post:
      operationId: countInputTokens
      tags: [OpenAI]
      summary: Count the tokens of a response's input
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ResponsesRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/responses/{response}:
    parameters: &response
      - {name: response, in: path, required: true, schema: {type: string}, description: The id of one of this key's stored responses}
    get:
      operationId: getResponse
      tags: [OpenAI]
      summary: Read a stored response
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Response"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteResponse
      tags: [OpenAI]
      summary: Delete a stored response
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/DeletedResponse"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/responses/{response}/cancel:
    parameters: *response
    post:
      operationId: cancelResponse
      tags: [OpenAI]
      summary: Cancel a background response
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Response"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/responses/{response}/input_items:
    parameters: *response
    get:
      operationId: listInputItems
      tags: [OpenAI]
      summary: List the conversation that led to a stored response
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
        - {name: order, in: query, schema: {type: string, enum: [asc, desc], default: desc}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/InputItemList"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/embeddings:
    post:
      operationId: embed
      tags: [OpenAI]
      summary: Embed texts
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EmbeddingRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/audio/speech:
    post:
      operationId: speak
      tags: [OpenAI]
      summary: Speak a text
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SpeechRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Media"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/audio/transcriptions:
    post:
      operationId: transcribe
      tags: [OpenAI]
      summary: Transcribe a recording
      parameters: *inference
      requestBody: {required: true, content: {multipart/form-data: {schema: {$ref: "#/components/schemas/AudioForm"}}}}
      responses:
        "200": {$ref: "#/components/responses/Media"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/audio/translations:
    post:
      operationId: translate
      tags: [OpenAI]
      summary: Translate a recording into English
      parameters: *inference
      requestBody: {required: true, content: {multipart/form-data: {schema: {$ref: "#/components/schemas/AudioForm"}}}}
      responses:
        "200": {$ref: "#/components/responses/Media"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/images/generations:
    post:
      operationId: generateImage
      tags: [OpenAI]
      summary: Make an image
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ImageRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/images/edits:
    post:
      operationId: editImage
      tags: [OpenAI]
      summary: Edit an image
      parameters: *inference
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/ImageRequest"}}
          multipart/form-data: {schema: {$ref: "#/components/schemas/ImageForm"}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/images/variations:
    post:
      operationId: varyImage
      tags: [OpenAI]
      summary: Vary an image
      parameters: *inference
      requestBody: {required: true, content: {multipart/form-data: {schema: {$ref: "#/components/schemas/ImageForm"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/messages:
    post:
      operationId: createMessage
      tags: [Anthropic]
      summary: Continue a conversation
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MessagesRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/AnthropicError"}

  /v1/messages/count_tokens:
    post:
      operationId: countTokens
      tags: [Anthropic]
      summary: Count a conversation's tokens
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MessagesRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/AnthropicError"}

  /v1/rerank:
    post:
      operationId: rerank
      tags: [Reranking and OCR]
      summary: Rank documents for a query
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v2/rerank:
    post:
      operationId: rerankV2
      tags: [Reranking and OCR]
      summary: The same as /v1/rerank
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /rerank:
    post:
      operationId: rerankBare
      tags: [Reranking and OCR]
      summary: The same as /v1/rerank
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/reranking:
    post:
      operationId: reranking
      tags: [Reranking and OCR]
      summary: The same as /v1/rerank
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /reranking:
    post:
      operationId: rerankingBare
      tags: [Reranking and OCR]
      summary: The same as /v1/rerank
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /v1/ocr:
    post:
      operationId: readText
      tags: [Reranking and OCR]
      summary: Read the text of an image or a PDF
      parameters: *inference
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/OCRRequest"}}
          multipart/form-data: {schema: {$ref: "#/components/schemas/OCRForm"}}
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/OCRResult"}}}
          headers:
            X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
            X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
            X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
            X-Drayman-Ignored: {$ref: "#/components/headers/X-Drayman-Ignored"}
            Server-Timing: {$ref: "#/components/headers/Server-Timing"}
            X-Drayman-Node: {$ref: "#/components/headers/X-Drayman-Node"}
            X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /completion:
    post:
      operationId: llamaComplete
      tags: [llama.cpp]
      summary: Continue a text
      parameters: *inference
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/LlamaCompletionRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /completions:
    post:
      operationId: llamaCompletions
      tags: [llama.cpp]
      summary: The same as /completion
      parameters: *inference
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/LlamaCompletionRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /infill:
    post:
      operationId: infill
      tags: [llama.cpp]
      summary: Fill in between two texts
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/InfillRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Generated"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /tokenize:
    post:
      operationId: tokenize
      tags: [llama.cpp]
      summary: Turn a text into tokens
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TokenizeRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /detokenize:
    post:
      operationId: detokenize
      tags: [llama.cpp]
      summary: Turn tokens into a text
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/DetokenizeRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /apply-template:
    post:
      operationId: applyTemplate
      tags: [llama.cpp]
      summary: Write a conversation as a prompt
      parameters: *inference
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Answer"}
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Error"}

  /api/chat:
    post:
      operationId: ollamaChat
      tags: [Ollama]
      summary: Continue a conversation
      description: Without messages it loads the model, or with `keep_alive` 0 unloads it, which needs the scope admin.
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/Traceparent"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OllamaChatRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/OllamaReply"}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/generate:
    post:
      operationId: ollamaGenerate
      tags: [Ollama]
      summary: Answer a prompt
      description: Without a prompt it loads or unloads, as /api/chat does.
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/Traceparent"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/OllamaGenerateRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/OllamaReply"}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/embed:
    post:
      operationId: ollamaEmbed
      tags: [Ollama]
      summary: Embed texts
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/Traceparent"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OllamaEmbedRequest"}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/OllamaEmbeddings"}}}}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/embeddings:
    post:
      operationId: ollamaEmbedOne
      tags: [Ollama]
      summary: Embed one text
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/Traceparent"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/OllamaEmbeddingsRequest"}}}
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [embedding]
                properties:
                  embedding: {type: array, items: {type: number}}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/show:
    post:
      operationId: ollamaShow
      tags: [Ollama]
      summary: Describe a model
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [model]
              properties:
                model: {type: string}
                verbose: {type: boolean}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/OllamaShow"}}}}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/pull:
    post:
      operationId: ollamaPull
      tags: [Ollama]
      summary: Download a model from a hub, and serve it
      description: >-
        It needs the scope admin, or loopback on a server without keys, unless the model is already served.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [model]
              properties:
                model: {type: string, description: "hf.co/ORG/REPO[:QUANT], or a name that is served. Never a path"}
                stream: {type: boolean, description: The default is true}
      responses:
        "200":
          description: JSON lines, or with `stream` false one object. The last has the status `success`, or is an error.
          content:
            application/json: {schema: {$ref: "#/components/schemas/OllamaPullStatus"}}
            application/x-ndjson:
              x-itemSchema: {anyOf: [{$ref: "#/components/schemas/OllamaPullStatus"}, {$ref: "#/components/schemas/OllamaError"}]}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/copy:
    post:
      operationId: ollamaCopy
      tags: [Ollama]
      summary: Give a model a second name
      description: It needs the scope admin, or loopback on a server without keys.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source, destination]
              properties:
                source: {type: string}
                destination: {type: string}
      responses:
        "200": {description: The name is served., content: {application/json: {schema: {$ref: "#/components/schemas/OllamaPullStatus"}}}}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/delete:
    delete:
      operationId: ollamaDelete
      tags: [Ollama]
      summary: Remove a pulled model, or one of its names
      description: It needs the scope admin, or loopback on a server without keys.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [model]
              properties:
                model: {type: string}
      responses:
        "200": {description: The name is gone.}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/tags:
    get:
      operationId: ollamaTags
      tags: [Ollama]
      summary: List the chat, vision and embedding models
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [models]
                properties:
                  models: {type: array, items: {$ref: "#/components/schemas/OllamaModel"}}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/ps:
    get:
      operationId: ollamaPs
      tags: [Ollama]
      summary: List the loaded models
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [models]
                properties:
                  models: {type: array, items: {$ref: "#/components/schemas/OllamaRunning"}}
        default: {$ref: "#/components/responses/OllamaError"}

  /api/version:
    get:
      operationId: ollamaVersion
      tags: [Ollama]
      summary: Give the versions
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [version, drayman]
                properties:
                  version: {type: string, description: The Ollama release that clients should assume}
                  drayman: {type: string}
        default: {$ref: "#/components/responses/OllamaError"}

  /drayman/v1/jobs:
    get:
      operationId: listJobs
      tags: [Jobs]
      summary: List jobs
      parameters:
        - {$ref: "#/components/parameters/JobStatus"}
        - {$ref: "#/components/parameters/JobModel"}
        - {$ref: "#/components/parameters/JobBatch"}
        - {$ref: "#/components/parameters/JobIDs"}
        - {$ref: "#/components/parameters/JobSearch"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/JobList"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/jobs/{job}:
    parameters: [{$ref: "#/components/parameters/Job"}]
    get:
      operationId: getJob
      tags: [Jobs]
      summary: Read a job
      parameters: [{$ref: "#/components/parameters/Wait"}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteJob
      tags: [Jobs]
      summary: Cancel a job
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/jobs/{job}/cancel:
    parameters: [{$ref: "#/components/parameters/Job"}]
    post:
      operationId: cancelJob
      tags: [Jobs]
      summary: Cancel a job
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/jobs/{job}/retry:
    parameters: [{$ref: "#/components/parameters/Job"}]
    post:
      operationId: retryJob
      tags: [Jobs]
      summary: Queue a failed job again
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/jobs/retry:
    post:
      operationId: retryJobs
      tags: [Jobs]
      summary: Queue the failed jobs of a model or a batch again
      parameters:
        - {$ref: "#/components/parameters/JobModel"}
        - {$ref: "#/components/parameters/JobBatch"}
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [retried, skipped]
                properties:
                  retried: {type: integer}
                  skipped: {type: integer, description: Failed jobs that no longer have their requests}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/jobs/{job}/result:
    parameters: [{$ref: "#/components/parameters/Job"}]
    get:
      operationId: getJobResult
      tags: [Jobs]
      summary: Read a job's result
      parameters: [{$ref: "#/components/parameters/Wait"}]
      responses:
        "200": {description: "What its route would have answered, byte for byte.", content: {"*/*": {}}}
        "202": {description: It has not ended., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/events:
    get:
      operationId: watchJobs
      tags: [Jobs]
      summary: Follow changes to jobs
      responses:
        "200":
          description: An event named `job` for each change of status from now on.
          content: {text/event-stream: {x-itemSchema: {$ref: "#/components/schemas/Job"}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/files:
    get:
      operationId: listFiles
      tags: [Batches]
      summary: List files
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
        - {name: order, in: query, schema: {type: string, enum: [asc, desc]}}
        - {name: purpose, in: query, schema: {type: string}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/FileList"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: uploadFile
      tags: [Batches]
      summary: Upload a batch's input
      requestBody: {required: true, content: {multipart/form-data: {schema: {$ref: "#/components/schemas/FileForm"}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/File"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/files/{file}:
    parameters: [{$ref: "#/components/parameters/File"}]
    get:
      operationId: getFile
      tags: [Batches]
      summary: Describe a file
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/File"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteFile
      tags: [Batches]
      summary: Delete a file
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/FileDeleted"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/files/{file}/content:
    parameters: [{$ref: "#/components/parameters/File"}]
    get:
      operationId: downloadFile
      tags: [Batches]
      summary: Download a file
      responses:
        "200": {description: Its JSON lines., content: {"*/*": {}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/batches:
    get:
      operationId: listBatches
      tags: [Batches]
      summary: List batches
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
        - {name: order, in: query, schema: {type: string, enum: [asc, desc]}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/BatchList"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: createBatch
      tags: [Batches]
      summary: Start a batch
      parameters: [{$ref: "#/components/parameters/Class"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/BatchRequest"}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/batches/{batch}:
    parameters: [{$ref: "#/components/parameters/Batch"}]
    get:
      operationId: getBatch
      tags: [Batches]
      summary: Read a batch
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/batches/{batch}/cancel:
    parameters: [{$ref: "#/components/parameters/Batch"}]
    post:
      operationId: cancelBatch
      tags: [Batches]
      summary: Cancel a batch
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}}
        default: {$ref: "#/components/responses/Error"}

  /:
    get:
      operationId: root
      tags: [Health]
      summary: Say what Ollama's clients look for
      security: []
      responses:
        "200": {description: "`Ollama is running`", content: {text/plain: {}}}
        "302": {description: A browser is sent to the dashboard.}
        default: {$ref: "#/components/responses/Error"}

  /health:
    get:
      operationId: health
      tags: [Health]
      summary: Say that the server lives
      security: []
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        default: {$ref: "#/components/responses/Error"}

  /readyz:
    get:
      operationId: ready
      tags: [Health]
      summary: Say whether the server takes work
      security: []
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        "503":
          description: A load balancer should send nothing here.
          content: {application/json: {schema: {$ref: "#/components/schemas/NotReady"}}}
        default: {$ref: "#/components/responses/Error"}

  /metrics:
    get:
      operationId: metrics
      tags: [Health]
      summary: Give the metrics
      responses:
        "200": {description: Prometheus's text format., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/openapi.json:
    get:
      operationId: openapi
      tags: [Health]
      summary: Give this document
      security: []
      responses:
        "200": {description: OK., content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/status:
    get:
      operationId: status
      tags: [Admin]
      summary: Show memory, models, requests and the fleet
      security: &admin [{bearer: [admin]}, {apiKey: [admin]}]
      parameters:
        - name: waiting
          in: query
          description: List only so many waiting requests, the next to start first. Use it to poll.
          schema: {type: integer, minimum: 0}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models:
    get:
      operationId: listStoredModels
      tags: [Admin]
      summary: List the configured and the pulled models, with size, fit and last use
      security: *admin
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [models]
                properties:
                  models: {type: array, items: {$ref: "#/components/schemas/StoredModel"}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/pull:
    post:
      operationId: pullModel
      tags: [Admin]
      summary: Download a model, and serve it
      description: >-
        Pulling, removing and copying need an admin key or, on a server without keys, a caller on the same machine.
        A trusted network is not enough. A pull ends when its caller leaves, and the next one resumes it.
      security: *admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [model]
              properties:
                model: {type: string, description: "A name that is served, or a source on a hub. Never a path."}
                update: {type: boolean, description: Ask the hub for a newer revision of a model that is on disk.}
      responses:
        "200":
          description: JSON lines. The last has `model` or `error`.
          content: {application/x-ndjson: {x-itemSchema: {$ref: "#/components/schemas/PullEvent"}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/{model}:
    parameters: [{$ref: "#/components/parameters/Model"}]
    get:
      operationId: getStoredModel
      tags: [Admin]
      summary: Show a model's files, size, fit and last use
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/StoredModel"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeModel
      tags: [Admin]
      summary: Remove a pulled model, or one of its names
      description: It is refused with 409 while a configuration, a request or a job needs the model.
      security: *admin
      responses:
        "200":
          description: What was removed.
          content:
            application/json:
              schema:
                type: object
                required: [name, freed_bytes]
                properties:
                  name: {type: string}
                  freed_bytes: {type: integer}
                  note: {type: string, description: Why some files were left}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/{model}/copy:
    parameters: [{$ref: "#/components/parameters/Model"}]
    post:
      operationId: copyModel
      tags: [Admin]
      summary: Give a model a second name
      security: *admin
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [name], properties: {name: {type: string}}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/StoredModel"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/{model}/load:
    parameters: [{$ref: "#/components/parameters/Model"}]
    post:
      operationId: loadModel
      tags: [Admin]
      summary: Load a model, and end any back-off
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/ModelStatus"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/{model}/unload:
    parameters: [{$ref: "#/components/parameters/Model"}]
    post:
      operationId: unloadModel
      tags: [Admin]
      summary: Unload a model once its running requests have ended
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/ModelStatus"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/caches:
    delete:
      operationId: clearCaches
      tags: [Admin]
      summary: Remove this node's prompt caches from the disk
      security: *admin
      responses:
        "200":
          description: What was removed.
          content:
            application/json:
              schema:
                type: object
                required: [caches, bytes]
                properties:
                  caches: {type: integer}
                  bytes: {type: integer}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/{model}/receipt:
    parameters: [{$ref: "#/components/parameters/Model"}]
    get:
      operationId: getReceipt
      tags: [Admin]
      summary: Inspect a model, without loading it
      security: *admin
      parameters:
        - name: rehash
          in: query
          description: Read the files again, rather than trusting known digests.
          schema: {type: boolean}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/logs:
    get:
      operationId: logs
      tags: [Admin]
      summary: Read the workers' output
      security: *admin
      parameters:
        - {name: model, in: query, description: The default is all., schema: {type: string}}
        - {name: tail, in: query, description: "Lines of each model, or -1 for all.", schema: {type: integer, default: 100}}
        - {name: follow, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: JSON lines.
          content: {application/x-ndjson: {x-itemSchema: {$ref: "#/components/schemas/LogLine"}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/models/{model}/upstream/{path}:
    parameters: [{$ref: "#/components/parameters/Model"}, {$ref: "#/components/parameters/Path"}]
    get:
      operationId: getUpstream
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: &passed
        default: {description: "The worker's reply with its own status, or an Error.", content: {"*/*": {}}}
    post:
      operationId: postUpstream
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
      requestBody: {content: {"*/*": {}}}
    put:
      operationId: putUpstream
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
      requestBody: {content: {"*/*": {}}}
    patch:
      operationId: patchUpstream
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
      requestBody: {content: {"*/*": {}}}
    delete:
      operationId: deleteUpstream
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
    options:
      operationId: optionsUpstream
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed

  /upstream/{model}/{path}:
    parameters: [{$ref: "#/components/parameters/Model"}, {$ref: "#/components/parameters/Path"}]
    get:
      operationId: getUpstreamShort
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
    post:
      operationId: postUpstreamShort
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
      requestBody: {content: {"*/*": {}}}
    put:
      operationId: putUpstreamShort
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
      requestBody: {content: {"*/*": {}}}
    patch:
      operationId: patchUpstreamShort
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
      requestBody: {content: {"*/*": {}}}
    delete:
      operationId: deleteUpstreamShort
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed
    options:
      operationId: optionsUpstreamShort
      tags: [Pass-through]
      summary: Call the worker
      security: *admin
      responses: *passed

  /drayman/v1/fleet:
    get:
      operationId: getFleet
      tags: [Fleet]
      summary: List the nodes
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/fleet/nodes/{node}/drain:
    parameters: [{$ref: "#/components/parameters/Node"}]
    post:
      operationId: drainNode
      tags: [Fleet]
      summary: Have a node take no new work
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/fleet/nodes/{node}/resume:
    parameters: [{$ref: "#/components/parameters/Node"}]
    post:
      operationId: resumeNode
      tags: [Fleet]
      summary: Have a node take work again
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/fleet/nodes/{node}/forget:
    parameters: [{$ref: "#/components/parameters/Node"}]
    post:
      operationId: forgetNode
      tags: [Fleet]
      summary: Remove a stopped or lost node
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/peer:
    get:
      operationId: linkNodes
      tags: [Fleet]
      summary: Open a link between two nodes
      description: "No API key opens it: inside the upgraded connection, each node proves a key that is in the store."
      security: []
      parameters: [{name: Upgrade, in: header, description: drayman-peer/ and the protocol's version., schema: {type: string}}]
      responses:
        "101": {description: The link follows.}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /ui/{path}:
    parameters: [{$ref: "#/components/parameters/Path"}]
    get:
      operationId: dashboard
      tags: [Dashboard]
      summary: Get a file of the dashboard
      security: []
      responses:
        "200": {description: The file. /ui/ is the page., content: {"*/*": {}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/timeline:
    get:
      operationId: timeline
      tags: [Dashboard]
      summary: Read what the workers and requests did lately
      security: *admin
      parameters: [{name: after, in: query, description: The last reply's cursor., schema: {type: string}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Timeline"}}}}
        default: {$ref: "#/components/responses/Error"}

  /drayman/v1/dashboard/session:
    get:
      operationId: session
      tags: [Dashboard]
      summary: Say who the caller is
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/dashboard/pages/bench:
    get:
      operationId: benchPage
      tags: [Dashboard]
      summary: Lay out a model's bench history
      security: *admin
      parameters: [{name: model, in: query, schema: {type: string}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/BenchPage"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/dashboard/pages/result:
    get:
      operationId: resultPage
      tags: [Dashboard]
      summary: Lay out one bench result
      security: *admin
      parameters: [{name: id, in: query, schema: {type: string}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/ReportPage"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/dashboard/pages/recipes:
    get:
      operationId: recipesPage
      tags: [Dashboard]
      summary: Lay out the recipes
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/RecipesPage"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/dashboard/pages/recipe:
    get:
      operationId: recipePage
      tags: [Dashboard]
      summary: Lay out one recipe
      security: *admin
      parameters: [{name: id, in: query, schema: {type: string}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Recipe"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/dashboard/pages/inspect:
    get:
      operationId: inspectPage
      tags: [Dashboard]
      summary: Lay out a model's findings
      security: *admin
      parameters: [{name: model, in: query, schema: {type: string}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/InspectionPage"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/dashboard/pages/campaigns:
    get:
      operationId: campaignsPage
      tags: [Dashboard]
      summary: Lay out a campaign's matrix
      security: *admin
      parameters: [{name: name, in: query, schema: {type: string}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/ReportPage"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs:
    post:
      operationId: openRig
      tags: [Rigs]
      summary: Open a rig, which lasts as long as this request
      security: *admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RigRequest"}}}}
      responses:
        "200":
          description: The event `opened`, and then heartbeats.
          content: {text/event-stream: {x-itemSchema: {$ref: "#/components/schemas/RigOpened"}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs/{rig}/hold:
    parameters: [{$ref: "#/components/parameters/Rig"}]
    post:
      operationId: holdRig
      tags: [Rigs]
      summary: Take the machine for one step
      security: *admin
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, properties: {expect_ms: {type: integer}}}}}
      responses:
        "200":
          description: The events `granted`, with a RigTurn, and `lost`; and last `done`, or `failed` with a Reason.
          content: {text/event-stream: {x-itemSchema: {anyOf: [{$ref: "#/components/schemas/RigTurn"}, {}]}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs/{rig}/turns/{turn}/{path}:
    parameters:
      - {$ref: "#/components/parameters/Rig"}
      - {$ref: "#/components/parameters/Turn"}
      - {$ref: "#/components/parameters/Path"}
    get:
      operationId: getRigWorker
      tags: [Rigs]
      summary: Call the worker during a turn
      security: *admin
      responses: *passed
      x-internal: true
    post:
      operationId: postRigWorker
      tags: [Rigs]
      summary: Call the worker during a turn
      security: *admin
      responses: *passed
      x-internal: true

  /drayman/v1/rigs/{rig}/release:
    parameters: [{$ref: "#/components/parameters/Rig"}]
    post:
      operationId: releaseRig
      tags: [Rigs]
      summary: End a turn
      security: *admin
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [turn]
              properties:
                turn: {type: integer}
                ok: {type: boolean}
      responses:
        "200": {description: Done., content: {application/json: {schema: {type: "null"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs/{rig}/learn:
    parameters: [{$ref: "#/components/parameters/Rig"}]
    post:
      operationId: teachRig
      tags: [Rigs]
      summary: Give the scheduler measured timings
      security: *admin
      requestBody:
        required: true
        content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/RigSample"}}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {type: "null"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs/{rig}/log:
    parameters: [{$ref: "#/components/parameters/Rig"}]
    post:
      operationId: rigLog
      tags: [Rigs]
      summary: Read so many of the worker's last lines
      security: *admin
      requestBody: {required: true, content: {application/json: {schema: {type: integer}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {type: [array, "null"], items: {type: string}}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs/{rig}/receipt:
    parameters: [{$ref: "#/components/parameters/Rig"}]
    post:
      operationId: rigReceipt
      tags: [Rigs]
      summary: Inspect the worker
      security: *admin
      requestBody: {required: true, content: {application/json: {schema: {type: object}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /drayman/v1/rigs/{rig}/close:
    parameters: [{$ref: "#/components/parameters/Rig"}]
    post:
      operationId: closeRig
      tags: [Rigs]
      summary: Close a rig
      security: *admin
      requestBody: {required: true, content: {application/json: {schema: {type: object}}}}
      responses:
        "200": {description: Done., content: {application/json: {schema: {type: "null"}}}}
        default: {$ref: "#/components/responses/Error"}
      x-internal: true

  /kb/tasks/{task}:
    parameters: [{$ref: "#/components/parameters/Task"}]
    post:
      operationId: runTask
      tags: [Edge]
      summary: Run a task, as a job unless it can be answered soon
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EdgeTaskRequest"}}}}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeAnswer"}}}}
        "202": {$ref: "#/components/responses/EdgeAccepted"}
        default: {$ref: "#/components/responses/EdgeError"}

  /kb/tasks/{task}:async:
    parameters: [{$ref: "#/components/parameters/Task"}]
    post:
      operationId: submitTask
      tags: [Edge]
      summary: Run a task as a job
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EdgeTaskRequest"}}}}
      responses:
        "202": {$ref: "#/components/responses/EdgeAccepted"}
        default: {$ref: "#/components/responses/EdgeError"}

  /infer/{model}:
    parameters: [{$ref: "#/components/parameters/Model"}]
    post:
      operationId: edgeInfer
      tags: [Edge]
      summary: Run a model
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [inputs]
              properties:
                inputs: {$ref: "#/components/schemas/EdgeTaskRequest"}
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeAnswer"}}}}
        "202": {$ref: "#/components/responses/EdgeAccepted"}
        default: {$ref: "#/components/responses/EdgeError"}
      deprecated: true

  /infer/{model}:async:
    parameters: [{$ref: "#/components/parameters/Model"}]
    post:
      operationId: edgeInferAsync
      tags: [Edge]
      summary: Run a model as a job
      parameters:
        - {$ref: "#/components/parameters/Class"}
        - {$ref: "#/components/parameters/Deadline"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [inputs]
              properties:
                inputs: {$ref: "#/components/schemas/EdgeTaskRequest"}
      responses:
        "202": {$ref: "#/components/responses/EdgeAccepted"}
        default: {$ref: "#/components/responses/EdgeError"}
      deprecated: true

  /admit/{model}:
    parameters: [{$ref: "#/components/parameters/Model"}]
    get:
      operationId: getAdmission
      tags: [Edge]
      summary: Say what a request would be promised now
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeAdmission"}}}}
        default: {$ref: "#/components/responses/EdgeError"}
    post:
      operationId: postAdmission
      tags: [Edge]
      summary: Say what a request would be promised now
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeAdmission"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /jobs:
    get:
      operationId: listEdgeJobs
      tags: [Edge]
      summary: List the contract's jobs
      parameters:
        - {$ref: "#/components/parameters/JobStatus"}
        - {$ref: "#/components/parameters/JobModel"}
        - {$ref: "#/components/parameters/JobBatch"}
        - {$ref: "#/components/parameters/JobIDs"}
        - {$ref: "#/components/parameters/JobSearch"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/After"}
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [schema_version, jobs, has_more]
                properties:
                  schema_version: {type: string}
                  jobs: {type: array, items: {$ref: "#/components/schemas/EdgeJob"}}
                  has_more: {type: boolean}
        default: {$ref: "#/components/responses/EdgeError"}

  /jobs/{job}:
    parameters: [{$ref: "#/components/parameters/Job"}]
    get:
      operationId: getEdgeJob
      tags: [Edge]
      summary: Read a job
      parameters: [{$ref: "#/components/parameters/Wait"}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeJob"}}}}
        default: {$ref: "#/components/responses/EdgeError"}
    delete:
      operationId: deleteEdgeJob
      tags: [Edge]
      summary: Cancel a job
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeJob"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /jobs/{job}:cancel:
    parameters: [{$ref: "#/components/parameters/Job"}]
    post:
      operationId: cancelEdgeJob
      tags: [Edge]
      summary: Cancel a job
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeJob"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /events:
    get:
      operationId: watchEdgeJobs
      tags: [Edge]
      summary: Follow changes to the contract's jobs
      responses:
        "200":
          description: An event named `job` for each change of status.
          content: {text/event-stream: {x-itemSchema: {$ref: "#/components/schemas/EdgeJob"}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /models:
    get:
      operationId: listEdgeModels
      tags: [Edge]
      summary: List the models
      responses:
        "200":
          description: OK.
          content:
            application/json:
              schema:
                type: object
                required: [contract_version, revision, contract_revision, model_revision, capability_revision,
                  schema_version, models]
                properties:
                  contract_version: {type: string}
                  revision: {type: integer}
                  contract_revision: {type: integer}
                  model_revision: {type: integer}
                  capability_revision: {type: integer}
                  schema_version: {type: string}
                  models: {type: array, items: {$ref: "#/components/schemas/EdgeModel"}}
        default: {$ref: "#/components/responses/EdgeError"}

  /models/{model}:
    parameters: [{$ref: "#/components/parameters/Model"}]
    get:
      operationId: getEdgeModel
      tags: [Edge]
      summary: Describe a model
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeModel"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /capacity:
    get:
      operationId: capacity
      tags: [Edge]
      summary: Show memory and devices
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeCapacity"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /benchmark/contract:
    get:
      operationId: contract
      tags: [Edge]
      summary: List the tasks, models and classes
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeContract"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /ready:
    get:
      operationId: edgeReady
      tags: [Edge]
      summary: Say whether the hot and pinned models are loaded
      parameters: [{name: hot, in: query, description: Answer 503 until they are., schema: {type: boolean}}]
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeReady"}}}}
        "503": {description: Some are not., content: {application/json: {schema: {$ref: "#/components/schemas/EdgeReady"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /healthz:
    get:
      operationId: edgeHealth
      tags: [Edge]
      summary: Say that the server lives
      security: []
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

  /admin/unquarantine/accelerator:
    post:
      operationId: unquarantine
      tags: [Edge]
      summary: End every model's back-off
      security: *admin
      responses:
        "200": {description: OK., content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        default: {$ref: "#/components/responses/EdgeError"}

components:
  securitySchemes: {bearer: {type: http, scheme: bearer}, apiKey: {type: apiKey, in: header, name: X-Api-Key}}
  parameters:
    Class:
      name: X-Drayman-Class
      in: header
      description: interactive, batch, background, or a configured class. A key's own class caps it.
      schema: {type: string}
    Deadline:
      name: X-Drayman-Deadline
      in: header
      description: Such as 10s, 1m30s or plain seconds. A request that cannot finish by then is refused at once.
      schema: {type: string}
    Prefer: {name: Prefer, in: header, description: "`respond-async` makes the request a durable job.", schema: {type: string}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: For a job. The same request with the same key gets the same job back.
      schema: {type: string, maxLength: 255}
    Traceparent:
      name: traceparent
      in: header
      description: W3C trace context. Every route continues it.
      schema: {type: string}
    ModelQuery: {name: model, in: query, description: For a JSON body that names no model., schema: {type: string}}
    Wait:
      name: wait
      in: query
      description: Holds the reply until the job has ended, or for this long, such as 30s. The most is 10 minutes.
      schema: {type: string}
    Limit:
      name: limit
      in: query
      description: The page's size. More than 1000 gives 1000.
      schema: {type: integer, minimum: 1}
    After: {name: after, in: query, description: The id of the last entry of the page before., schema: {type: string}}
    JobStatus: {name: status, in: query, schema: {$ref: "#/components/schemas/JobStatus"}}
    JobModel: {name: model, in: query, schema: {type: string}}
    JobIDs: {name: id, in: query, description: Only these jobs. It may be repeated., schema: {type: array, items: {type: string}}}
    JobSearch: {name: search, in: query, description: A part of the id., schema: {type: string}}
    JobBatch: {name: batch_id, in: query, schema: {type: string}}
    Model:
      name: model
      in: path
      required: true
      description: A name or an alias. Write a / in it as %2F.
      schema: {type: string}
    Job: {name: job, in: path, required: true, schema: {type: string}}
    File: {name: file, in: path, required: true, schema: {type: string}}
    Batch: {name: batch, in: path, required: true, schema: {type: string}}
    Node: {name: node, in: path, required: true, schema: {type: string}}
    Rig: {name: rig, in: path, required: true, description: From the event `opened`., schema: {type: string}}
    Turn: {name: turn, in: path, required: true, description: From the event `granted`., schema: {type: string}}
    Task: {name: task, in: path, required: true, description: One that /benchmark/contract lists., schema: {type: string}}
    Path:
      name: path
      in: path
      required: true
      description: The rest of the address. It may have slashes.
      schema: {type: string}
  headers:
    X-Drayman-Trace-Id:
      description: The id in the log and in the worker's `traceparent`. Every reply has it.
      schema: {type: string}
    X-Drayman-Eta-Ms:
      description: The time to completion that was promised at admission, or that a refused request would have needed.
      schema: {type: integer}
    X-Drayman-Eta-Bound-Ms:
      description: The time within which about nine such requests in ten are done.
      schema: {type: integer}
    X-Drayman-Ignored:
      description: The request's fields and tools that were accepted, but have no effect.
      schema: {type: string}
    X-Drayman-Eta-Guess:
      description: Present if the ETA is only a guess.
      schema: {const: "true"}
    X-Drayman-Node: {description: "In a fleet, the node that served the request.", schema: {type: string}}
    Server-Timing:
      description: "`queue` and `load` in milliseconds, and `run` if the reply was whole before it was sent."
      schema: {type: string}
    Retry-After: {description: "Seconds, if asking again is worthwhile.", schema: {type: integer}}
    X-Should-Retry:
      description: Stops the SDKs' retries where they would only repeat the failure.
      schema: {type: string, const: "false"}
    Location: {description: The job's route., schema: {type: string}}
    Preference-Applied: {description: The request has become a job., schema: {type: string, const: respond-async}}
  responses:
    Error:
      description: |
        A refusal or a failure.

        | Status | Codes |
        |---|---|
        | 400, 408, 415 | `bad_request`; 400 also `wrong_model_kind`, `context_length_exceeded` |
        | 401, 403 | `unauthorized`, `forbidden` |
        | 404, 405 | `model_not_found`, `unknown_route`, `not_found` |
        | 409 | `conflict`, `weights_changed`; of a job, `canceled` and `expired` |
        | 413 | `body_too_large` |
        | 429 | `queue_full`, `deadline_unreachable` |
        | 500 | `internal_error` |
        | 502 | `load_failed`, `worker_exited`, `worker_error` |
        | 503 | `backing_off`, `quarantined`, `memory_taken`, `shutting_down`, `never_fits`, `model_unavailable`, `out_of_memory`, `memory_limit_reached`, `store_unavailable`, `node_lost`, `draining` |
        | 504 | `load_timeout`, `worker_stalled` |
        | 507 | `disk_full` |
      headers:
        Retry-After: {$ref: "#/components/headers/Retry-After"}
        X-Should-Retry: {$ref: "#/components/headers/X-Should-Retry"}
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    AnthropicError:
      description: The statuses and codes of Error, in Anthropic's shape.
      headers:
        Retry-After: {$ref: "#/components/headers/Retry-After"}
        X-Should-Retry: {$ref: "#/components/headers/X-Should-Retry"}
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {application/json: {schema: {$ref: "#/components/schemas/AnthropicError"}}}
    OllamaError:
      description: The statuses and codes of Error, in Ollama's shape.
      headers:
        Retry-After: {$ref: "#/components/headers/Retry-After"}
        X-Should-Retry: {$ref: "#/components/headers/X-Should-Retry"}
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {application/json: {schema: {$ref: "#/components/schemas/OllamaError"}}}
    EdgeError:
      description: A refusal or a failure, in the contract's terms.
      headers:
        Retry-After: {$ref: "#/components/headers/Retry-After"}
        X-Should-Retry: {$ref: "#/components/headers/X-Should-Retry"}
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {application/json: {schema: {$ref: "#/components/schemas/EdgeError"}}}
    Generated:
      description: >-
        The worker's reply, or with `stream` its events. A stream that waits gets the comment `: keep-alive`, and one
        that fails after its start ends with an error event.
      headers:
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        Server-Timing: {$ref: "#/components/headers/Server-Timing"}
        X-Drayman-Node: {$ref: "#/components/headers/X-Drayman-Node"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {application/json: {schema: {type: object}}, text/event-stream: {}}
    Answer:
      description: The worker's reply.
      headers:
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        Server-Timing: {$ref: "#/components/headers/Server-Timing"}
        X-Drayman-Node: {$ref: "#/components/headers/X-Drayman-Node"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {application/json: {schema: {type: object}}}
    Media:
      description: The worker's reply, in the format that was asked for. One that is cut short ends with an aborted connection.
      headers:
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        Server-Timing: {$ref: "#/components/headers/Server-Timing"}
        X-Drayman-Node: {$ref: "#/components/headers/X-Drayman-Node"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content: {"*/*": {}}
    Accepted:
      description: The request is a job, and is on disk.
      headers:
        Location: {$ref: "#/components/headers/Location"}
        Preference-Applied: {$ref: "#/components/headers/Preference-Applied"}
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
    OllamaReply:
      description: JSON lines, or with `stream` false one object. An error in a stream is its last line.
      headers:
        X-Drayman-Eta-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Ms"}
        X-Drayman-Eta-Bound-Ms: {$ref: "#/components/headers/X-Drayman-Eta-Bound-Ms"}
        X-Drayman-Eta-Guess: {$ref: "#/components/headers/X-Drayman-Eta-Guess"}
        Server-Timing: {$ref: "#/components/headers/Server-Timing"}
        X-Drayman-Node: {$ref: "#/components/headers/X-Drayman-Node"}
        X-Drayman-Trace-Id: {$ref: "#/components/headers/X-Drayman-Trace-Id"}
      content:
        application/json: {schema: {$ref: "#/components/schemas/OllamaReply"}}
        application/x-ndjson:
          x-itemSchema: {anyOf: [{$ref: "#/components/schemas/OllamaReply"}, {$ref: "#/components/schemas/OllamaError"}]}
    EdgeAccepted:
      description: The task is a job, and is on disk.
      headers: {Location: {$ref: "#/components/headers/Location"}}
      content: {application/json: {schema: {$ref: "#/components/schemas/EdgeAccepted"}}}
  schemas:
    EtaBound:
      description: Milliseconds within which about nine such requests in ten are done. It counts from the same time as `eta_ms`.
      type: integer
    EtaGuess:
      description: True if the ETA rests on work or a load that has never been timed, or that is taking longer than its forecast.
      type: boolean
    ReasonCode:
      description: Why a request was refused or waits, or why a worker ended. Later releases may add codes.
      type: string
      enum: [bad_request, body_too_large, unauthorized, forbidden, unknown_route, model_not_found,
        wrong_model_kind, queue_full, deadline_unreachable, never_fits, memory_taken, model_unavailable,
        load_failed, load_timeout, out_of_memory, memory_limit_reached, worker_exited, worker_stalled,
        worker_error, backing_off, quarantined, shutting_down, internal_error, not_found, conflict, disk_full,
        canceled, expired, store_unavailable, node_lost, draining, preparing, loading, waking, sleeping, sleep_failed, slots_busy, no_room,
        lease_busy, key_limit, giving_way, outranked, awaiting_lull, protected_turn, deadline_first, making_room, measuring,
        backlog, evicted, idle, unloaded, reconfigured, over_budget, context_length_exceeded, weights_changed]

    Reason:
      type: object
      required: [code, message]
      properties:
        code: {$ref: "#/components/schemas/ReasonCode"}
        message: {type: string, description: For people}

    ErrorDetail:
      description: A worker's own error keeps its status, message and further fields.
      type: object
      required: [message, type, code]
      properties:
        message: {type: string}
        type: {type: string}
        code:
          anyOf: [{$ref: "#/components/schemas/ReasonCode"}, {type: string}]
          description: drayman's, unless the worker gave its own
        param: {}
        eta_ms: {type: integer, description: How long the request would have taken}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
      additionalProperties: true

    Error:
      description: OpenAI's shape, which drayman's own routes have too.
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/ErrorDetail"}

    AnthropicError:
      description: Also the shape on routes that run no model, for a request that has `Anthropic-Version`.
      type: object
      required: [type, error]
      properties:
        type: {type: string, const: error}
        error: {$ref: "#/components/schemas/ErrorDetail"}

    OllamaError:
      type: object
      required: [error, code]
      properties:
        error: {type: string}
        code: {$ref: "#/components/schemas/ReasonCode"}

    EdgeError:
      type: object
      required: [error, detail, reason]
      properties:
        error: {type: string, description: "A code of the contract's, such as invalid_payload, or a ReasonCode"}
        detail: {type: string}
        reason: {type: string}
        eta_ms: {type: integer}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}

    Kind: {type: string, enum: [chat, vision, embedding, rerank, speech, transcription, image, ocr]}

    Pools: {description: "Bytes by pool, such as ram and gpu0.", type: object, additionalProperties: {type: integer}}

    ModelState: {type: string, enum: [unloaded, preparing, loading, ready, frozen, sleeping, waking, draining, stopping, unavailable]}

    Health:
      type: object
      required: [status]
      properties:
        status: {type: string, const: ok}

    NotReady:
      type: object
      required: [status, message]
      properties:
        status: {$ref: "#/components/schemas/ReasonCode"}
        message: {type: string, description: "The cause, and what to do."}

    Model:
      description: Has the fields of both OpenAI's and Anthropic's model.
      type: object
      required: [id, object, type, created, created_at, owned_by, display_name, loaded]
      properties:
        id: {type: string}
        object: {type: string, const: model}
        type: {type: string, const: model}
        created: {type: integer}
        created_at: {type: string, format: date-time}
        owned_by: {type: string}
        display_name: {type: string}
        alias_of: {type: string}
        kind: {$ref: "#/components/schemas/Kind"}
        context_length: {type: integer}
        loaded: {type: boolean}

    ModelList:
      type: object
      required: [object, data, has_more, first_id, last_id]
      properties:
        object: {type: string, const: list}
        data: {type: array, items: {$ref: "#/components/schemas/Model"}}
        has_more: {type: boolean}
        first_id: {type: [string, "null"]}
        last_id: {type: [string, "null"]}

    ModelRequest:
      type: object
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
      additionalProperties: true

    ChatRequest:
      type: object
      required: [messages]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        stream: {type: boolean}
        service_tier: {type: string, description: flex means the class batch}
        messages: {type: array, items: {type: object}}
        max_tokens: {type: [integer, "null"]}
        max_completion_tokens: {type: [integer, "null"]}
        "n": {type: [integer, "null"]}
        stream_options: {type: [object, "null"]}
        tools: {type: array, items: {type: object}}
      additionalProperties: true

    CompletionRequest:
      type: object
      required: [prompt]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        stream: {type: boolean}
        service_tier: {type: string, description: flex means the class batch}
        prompt: {anyOf: [{type: string}, {type: array, items: {}}]}
        max_tokens: {type: [integer, "null"]}
        "n": {type: [integer, "null"]}
      additionalProperties: true

    ResponsesRequest:
      type: object
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        stream: {type: boolean}
        service_tier: {type: string, description: flex means the class batch}
        input: {anyOf: [{type: string}, {type: array, items: {type: object}}]}
        instructions: {type: [string, "null"]}
        max_output_tokens: {type: [integer, "null"]}
        store: {type: [boolean, "null"], default: true, description: "Whether the response and its input are kept, for this key alone"}
        previous_response_id: {type: [string, "null"], description: A stored response whose conversation this one continues}
        background: {type: [boolean, "null"], description: "Answer at once with a queued response, and run it as a job"}
        truncation: {type: [string, "null"], description: auto drops the oldest turns of a prompt that is too long}
      additionalProperties: true

    Response:
      description: OpenAI's response object.
      type: object
      required: [id, object, status, output]
      properties:
        id: {type: string}
        object: {type: string, const: response}
        status: {type: string, enum: [queued, in_progress, completed, incomplete, failed, cancelled]}
        output: {type: array, items: {type: object}}
      additionalProperties: true

    DeletedResponse:
      type: object
      required: [id, object, deleted]
      properties:
        id: {type: string}
        object: {type: string, const: response}
        deleted: {type: boolean, const: true}

    InputItemList:
      type: object
      required: [object, data, has_more, first_id, last_id]
      properties:
        object: {type: string, const: list}
        data: {type: array, items: {type: object}}
        has_more: {type: boolean}
        first_id: {type: [string, "null"]}
        last_id: {type: [string, "null"]}

    MessagesRequest:
      type: object
      required: [messages]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        stream: {type: boolean}
        service_tier: {type: string, description: flex means the class batch}
        messages: {type: array, items: {type: object}}
        system: {anyOf: [{type: string}, {type: array, items: {type: object}}]}
        max_tokens: {type: integer, description: Zero only reads the prompt into the cache}
        stop_sequences: {type: array, items: {type: string}}
        tools: {type: array, items: {type: object}, description: Hosted tools are left out and named in X-Drayman-Ignored}
        tool_choice: {type: object}
        thinking: {type: object}
        output_config: {type: object, description: Its format and effort are honoured}
      additionalProperties: true

    EmbeddingRequest:
      type: object
      required: [input]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        input: {anyOf: [{type: string}, {type: array, items: {}}]}
      additionalProperties: true

    RerankRequest:
      type: object
      required: [query, documents]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        query: {type: string}
        documents: {type: array, items: {}}
        top_n: {type: integer}
      additionalProperties: true

    SpeechRequest:
      type: object
      required: [input]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        input: {type: string}
        voice: {}
        speed: {type: number}
        response_format: {type: string}
        stream_format: {type: string}
      additionalProperties: true

    AudioForm:
      type: object
      required: [file]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        file: {type: string, contentMediaType: application/octet-stream}
        language: {type: string}
        response_format: {type: string}
        stream: {type: boolean}
      additionalProperties: true

    ImageRequest:
      type: object
      required: [prompt]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        prompt: {type: string}
        stream: {type: boolean}
      additionalProperties: true

    ImageForm:
      type: object
      required: [image]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        image: {type: string, contentMediaType: application/octet-stream}
        prompt: {type: string}
      additionalProperties: true

    LlamaCompletionRequest:
      type: object
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        prompt: {}
        n_predict: {type: integer}
        stream: {type: boolean}
      additionalProperties: true

    InfillRequest:
      type: object
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        input_prefix: {type: string}
        input_suffix: {type: string}
        n_predict: {type: integer}
        stream: {type: boolean}
      additionalProperties: true

    TokenizeRequest:
      type: object
      required: [content]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        content: {}
      additionalProperties: true

    DetokenizeRequest:
      type: object
      required: [tokens]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        tokens: {type: array, items: {type: integer}}
      additionalProperties: true

    OCRRequest:
      type: object
      required: [file_base64]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        file_base64: {type: string, description: "A PNG, JPEG or PDF"}
        mode: {type: string, enum: [recognize, detect]}
        dpi: {type: integer, description: "For a PDF, from 36 to 600. The default is 200"}
      additionalProperties: true

    OCRForm:
      type: object
      required: [file]
      properties:
        model:
          type: string
          description: A name or an alias, with or without @CLASS. With one model configured, none is needed
        file: {type: string, contentMediaType: application/octet-stream, description: "A PNG, JPEG or PDF"}
        mode: {type: string, enum: [recognize, detect]}
        dpi: {type: integer, description: "For a PDF, from 36 to 600. The default is 200"}
      additionalProperties: true

    OCRResult:
      type: object
      required: [model, engine, text, pages]
      properties:
        model: {type: string}
        engine: {type: string}
        text: {type: string}
        pages: {type: array, items: {$ref: "#/components/schemas/OCRPage"}}

    OCRPage:
      type: object
      required: [page, width, height, text, lines]
      properties:
        page: {type: integer}
        width: {type: integer}
        height: {type: integer}
        text: {type: string}
        lines: {type: array, items: {$ref: "#/components/schemas/OCRLine"}}

    OCRLine:
      type: object
      required: [text, confidence, bbox]
      properties:
        text: {type: string}
        confidence: {type: number}
        bbox: {$ref: "#/components/schemas/OCRBox"}

    OCRBox:
      description: In pixels, from the top left.
      type: object
      required: [x, "y", w, h]
      properties:
        x: {type: integer}
        "y": {type: integer}
        w: {type: integer}
        h: {type: integer}

    Status:
      type: object
      required: [server, pools, models, requests, jobs]
      properties:
        server: {$ref: "#/components/schemas/Server"}
        pools: {type: array, items: {$ref: "#/components/schemas/Pool"}}
        models: {type: array, items: {$ref: "#/components/schemas/ModelStatus"}}
        requests: {type: array, items: {$ref: "#/components/schemas/RequestStatus"}}
        jobs:
          type: object
          additionalProperties: {type: integer}
          description: For each model, the jobs that have not ended
        fleet: {$ref: "#/components/schemas/Fleet", description: Absent for a node that is alone}

    Server:
      type: object
      required: [version, pid, url]
      properties:
        version: {type: string}
        pid: {type: integer}
        url: {type: string}
        config: {type: string, description: The file's path}
        config_error: {type: string, description: "Why the file, as it is now, was not taken up"}
        state_error: {type: string, description: Why the state folder cannot hold jobs}
        background: {type: boolean, description: A command such as `drayman run` started it}
        stopping: {type: boolean, description: It exits when its running requests have ended}

    Pool:
      type: object
      required: [name, budget_bytes, reserved_bytes]
      properties:
        name: {type: string}
        budget_bytes: {type: integer}
        reserved_bytes: {type: integer}

    StoredModel:
      type: object
      required: [name, configured, listed, on_disk, size_bytes]
      properties:
        name: {type: string}
        aliases: {type: array, items: {type: string}}
        source: {type: string}
        revision: {type: string}
        engine: {type: string}
        configured: {type: boolean, description: The file or the command line names it}
        listed: {type: boolean, description: It is in the lists that clients see}
        on_disk: {type: boolean}
        size_bytes: {type: integer}
        files: {type: array, items: {type: string}}
        kind: {$ref: "#/components/schemas/Kind"}
        architecture: {type: string}
        quantization: {type: string}
        context: {type: integer}
        max_context: {type: integer, description: The context that a longer prompt would be given}
        memory_bytes: {$ref: "#/components/schemas/Pools"}
        fit: {enum: [gpu, split, cpu, "no"], description: Where it would run on this machine}
        placement: {type: string}
        problem: {type: string, description: Why it does not fit or cannot be loaded}
        state: {$ref: "#/components/schemas/ModelState"}
        last_used: {type: string, format: date-time}

    PullEvent:
      type: object
      properties:
        progress: {$ref: "#/components/schemas/PullProgress"}
        model: {$ref: "#/components/schemas/StoredModel"}
        error: {$ref: "#/components/schemas/Reason"}

    PullProgress:
      type: object
      required: [name]
      properties:
        id: {type: integer, description: "Counts the pull's tasks from 1. A note has none, and its text is in `name`."}
        name: {type: string}
        done_bytes: {type: integer}
        total_bytes: {type: integer}
        ended: {type: boolean}
        failed: {type: boolean}

    ModelStatus:
      type: object
      required: [name, state, hot, pinned, slots, running, waiting, loads, interruptions, workers]
      properties:
        name: {type: string}
        state: {$ref: "#/components/schemas/ModelState"}
        kind: {$ref: "#/components/schemas/Kind"}
        hot: {type: boolean}
        pinned: {type: boolean}
        memory_bytes: {$ref: "#/components/schemas/Pools", description: "What its newest worker holds awake, or else its next will"}
        slots: {type: integer, description: For each worker}
        running: {type: integer}
        waiting: {type: integer}
        loads: {type: integer, description: Since the server started}
        interruptions: {type: integer, description: Since the server started}
        context: {type: integer, description: "Tokens for each request, in its newest worker or else its next"}
        placement: {type: string, description: "For people: what runs where, and what was given up to make it fit"}
        workers: {type: array, items: {$ref: "#/components/schemas/WorkerStatus"}}
        reason: {$ref: "#/components/schemas/Reason", description: Why it has no worker}

    WorkerStatus:
      type: object
      required: [state, memory_bytes, running, age_ms, idle_ms]
      properties:
        pid: {type: integer}
        state: {type: string, enum: [loading, ready, frozen, sleeping, waking, draining, stopping]}
        memory_bytes: {type: [object, "null"], additionalProperties: {type: integer}}
        running: {type: integer}
        age_ms: {type: integer}
        idle_ms: {type: integer}

    EtaDoubt:
      type: string
      enum: [unknown, overdue]
      description: Set if the ETA rests on something that has never been timed, or that has outrun its forecast.

    RequestStatus:
      type: object
      required: [id, model, class, state, age_ms, starts_ms, eta_ms]
      properties:
        id: {type: integer}
        model: {type: string}
        class: {type: string}
        key: {type: string, description: Its name}
        job: {type: string}
        trace_id: {type: string}
        state: {type: string, enum: [waiting, running, frozen, sleeping]}
        age_ms: {type: integer}
        starts_ms: {type: integer, description: From now}
        eta_ms: {type: integer, description: From now}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
        eta_doubt: {$ref: "#/components/schemas/EtaDoubt"}
        reason: {$ref: "#/components/schemas/Reason", description: Why it waits}

    LogLine:
      type: object
      required: [model, time, text]
      properties:
        model: {type: string}
        time: {type: string, format: date-time}
        text: {type: string}

    JobStatus: {type: string, enum: [queued, running, done, error, canceled, expired]}

    Job:
      type: object
      required: [job_id, status, route, model, class, failed_attempts, created_at]
      properties:
        job_id: {type: string}
        status: {$ref: "#/components/schemas/JobStatus"}
        route: {type: string}
        model: {type: string}
        class: {type: string}
        key: {type: string, description: Its name}
        batch_id: {type: string}
        response_id: {type: string, description: Of a background response}
        node: {type: string, description: In a fleet}
        eta_ms: {type: integer, description: From now to its end}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
        eta_doubt: {$ref: "#/components/schemas/EtaDoubt"}
        reason: {$ref: "#/components/schemas/Reason", description: Why it waits}
        failed_attempts: {type: integer}
        created_at: {type: string, format: date-time}
        started_at: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        kept_until: {type: string, format: date-time}
        error: {$ref: "#/components/schemas/JobFailure"}
        outputs: {description: "The route's reply. One that is not JSON is an object with content_type, and text or base64"}

    JobFailure:
      type: object
      required: [code, message, status]
      properties:
        code: {$ref: "#/components/schemas/ReasonCode"}
        message: {type: string}
        status: {type: integer, description: That the route would have answered with}

    JobList:
      type: object
      required: [jobs, has_more]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}, description: "The newest first, without outputs"}
        has_more: {type: boolean}

    File:
      type: object
      required: [id, object, bytes, created_at, filename, purpose, status]
      properties:
        id: {type: string}
        object: {type: string, const: file}
        bytes: {type: integer}
        created_at: {type: integer}
        filename: {type: string}
        purpose: {type: string}
        status: {type: string}
        expires_at: {type: integer}

    FileList:
      type: object
      required: [object, data, has_more, first_id, last_id]
      properties:
        object: {type: string, const: list}
        data: {type: array, items: {$ref: "#/components/schemas/File"}}
        has_more: {type: boolean}
        first_id: {type: [string, "null"]}
        last_id: {type: [string, "null"]}

    FileDeleted:
      type: object
      required: [id, object, deleted]
      properties:
        id: {type: string}
        object: {type: string, const: file}
        deleted: {type: boolean}

    FileForm:
      type: object
      required: [purpose, file]
      properties:
        purpose: {type: string, const: batch}
        file:
          type: string
          contentMediaType: application/octet-stream
          description: JSON lines with custom_id and body, at most 200 MiB and 50,000 lines
        "expires_after[seconds]": {type: integer, description: After which the file is deleted}
      additionalProperties: true

    BatchRequest:
      type: object
      required: [input_file_id, endpoint]
      properties:
        input_file_id: {type: string}
        endpoint: {type: string, description: Any inference route that takes JSON}
        completion_window: {type: string, description: From 1s to 365d. The default is 24h}
        output_expires_after:
          type: object
          description: When the result files are deleted
          properties: {anchor: {type: string, const: created_at}, seconds: {type: integer}}
        metadata: {type: [object, "null"], additionalProperties: {type: string}}
      additionalProperties: true

    Batch:
      description: Times are Unix seconds.
      type: object
      required: [id, object, endpoint, completion_window, status, metadata, errors, input_file_id, output_file_id,
        error_file_id, created_at, expires_at, in_progress_at, finalizing_at, completed_at, failed_at,
        expired_at, cancelling_at, cancelled_at, request_counts]
      properties:
        id: {type: string}
        object: {type: string, const: batch}
        endpoint: {type: string}
        completion_window: {type: string}
        status: {type: string, enum: [validating, failed, in_progress, finalizing, completed, expired, cancelling, cancelled]}
        metadata: {type: [object, "null"], additionalProperties: {type: string}}
        errors: {anyOf: [{$ref: "#/components/schemas/BatchErrors"}, {type: "null"}]}
        input_file_id: {type: string}
        output_file_id: {type: [string, "null"]}
        error_file_id: {type: [string, "null"]}
        created_at: {type: integer}
        expires_at: {type: integer}
        in_progress_at: {type: [integer, "null"]}
        finalizing_at: {type: [integer, "null"]}
        completed_at: {type: [integer, "null"]}
        failed_at: {type: [integer, "null"]}
        expired_at: {type: [integer, "null"]}
        cancelling_at: {type: [integer, "null"]}
        cancelled_at: {type: [integer, "null"]}
        request_counts: {$ref: "#/components/schemas/BatchCounts"}
        usage:
          description: The tokens of its answers, once its results are written.
          type: object
          properties:
            input_tokens: {type: integer}
            input_tokens_details: {type: object, properties: {cached_tokens: {type: integer}}}
            output_tokens: {type: integer}
            output_tokens_details: {type: object, properties: {reasoning_tokens: {type: integer}}}
            total_tokens: {type: integer}

    BatchCounts:
      type: object
      required: [total, completed, failed]
      properties:
        total: {type: integer}
        completed: {type: integer}
        failed: {type: integer}

    BatchErrors:
      type: object
      required: [object, data]
      properties:
        object: {type: string, const: list}
        data: {type: array, items: {$ref: "#/components/schemas/BatchError"}}

    BatchError:
      type: object
      required: [code, message]
      properties:
        code: {type: string}
        message: {type: string}
        line: {type: integer}

    BatchList:
      type: object
      required: [object, data, has_more, first_id, last_id]
      properties:
        object: {type: string, const: list}
        data: {type: array, items: {$ref: "#/components/schemas/Batch"}}
        has_more: {type: boolean}
        first_id: {type: [string, "null"]}
        last_id: {type: [string, "null"]}

    Fleet:
      type: object
      required: [node, store, nodes]
      properties:
        node: {type: string, description: The one that answers}
        store: {$ref: "#/components/schemas/FleetStore"}
        nodes: {type: array, items: {$ref: "#/components/schemas/FleetNode"}}

    FleetStore:
      type: object
      required: [state, age_ms]
      properties:
        state: {type: string, enum: [up, down]}
        error: {type: string}
        age_ms: {type: integer, description: Since the table of nodes was last read}

    FleetNode:
      type: object
      required: [name, state, drain, seen_ms, address, hardware, hardware_id, kind, version, models, load]
      properties:
        name: {type: string}
        state: {type: string, enum: [starting, serving, draining, drained, stopped, lost]}
        drain: {type: boolean, description: It was told to take no new work}
        seen_ms: {type: integer, description: Since its last heartbeat}
        address: {type: string, description: A URL}
        hardware: {type: string}
        hardware_id: {type: string, description: The same for machines with the same processor and cards}
        kind: {type: string, description: Shared by the nodes for which one verdict of a campaign stands}
        room: {$ref: "#/components/schemas/FleetRoom"}
        version: {type: string}
        models: {type: [array, "null"], items: {$ref: "#/components/schemas/FleetModel"}}
        load: {$ref: "#/components/schemas/FleetLoad"}
        refusing: {type: boolean, description: It takes no new work from the fleet}
        unreached: {type: array, items: {type: string}, description: Nodes that it cannot call}
        warning: {type: string}

    FleetRoom:
      type: object
      description: What a model may use of a node
      required: [budget_bytes]
      properties:
        budget_bytes: {$ref: "#/components/schemas/Pools"}
        gpus: {type: array, items: {type: integer}, description: The cards that its engine can use}
        unified: {type: boolean}
        problem: {type: string, description: Why it checks no models for campaigns}

    FleetLoad:
      type: object
      required: [running, waiting, forwarded, reserved_bytes, budget_bytes]
      properties:
        running: {type: integer}
        waiting: {type: integer}
        forwarded: {type: integer, description: Its callers' requests that other nodes have}
        reserved_bytes: {type: integer}
        budget_bytes: {type: integer}

    FleetModel:
      type: object
      required: [name, class, state, loaded, slots, running, waiting, wait_ms, run_ms]
      properties:
        name: {type: string}
        aliases: {type: array, items: {type: string}}
        variants: {type: array, items: {type: string}}
        unlisted: {type: boolean}
        class: {type: string}
        engine: {type: string}
        kind: {$ref: "#/components/schemas/Kind"}
        context: {type: integer}
        state: {type: string, description: As in the node's own status}
        loaded: {type: boolean}
        slots: {type: integer, description: Of all its workers}
        running: {type: integer}
        waiting: {type: integer}
        wait_ms: {type: number, description: The forecast for a short request}
        run_ms: {type: number, description: The forecast for a short request}
        timed: {type: boolean, description: run_ms rests on requests that were served}
        refuses: {type: boolean, description: "It never fits, or lacks its engine"}
        raw_vectors: {type: boolean, description: "Ollama's /api/embeddings does not normalise its vectors"}

    Receipt:
      description: What a model runs as. A reading that does not apply is left out.
      type: object
      required: [schema, captured_at, subject, identity, containment, launch, artifacts, resources, inference_requests]
      properties:
        schema: {type: string}
        captured_at: {type: string, format: date-time}
        subject: {$ref: "#/components/schemas/ReceiptSubject"}
        identity: {$ref: "#/components/schemas/ReceiptIdentity"}
        containment: {$ref: "#/components/schemas/ReceiptContainment"}
        launch: {$ref: "#/components/schemas/ReceiptLaunch"}
        artifacts: {type: [array, "null"], items: {$ref: "#/components/schemas/ReceiptArtifact"}}
        markers: {anyOf: [{$ref: "#/components/schemas/ReceiptMarkers"}, {$ref: "#/components/schemas/NoValue"}]}
        resources: {$ref: "#/components/schemas/ReceiptResources"}
        patch: {$ref: "#/components/schemas/ReceiptPatch"}
        source_parity: {anyOf: [{$ref: "#/components/schemas/ReceiptParity"}, {$ref: "#/components/schemas/NoValue"}]}
        unstable: {type: string, description: How the subject changed during the capture}
        inference_requests: {type: integer, description: That the inspection itself sent}

    NoValue:
      description: A reading that could not be taken, with the reason, or a limit that is not set.
      oneOf:
        - type: object
          required: [unknown]
          properties:
            unknown: {type: string}
        - type: object
          required: [unlimited]
          properties:
            unlimited: {type: boolean}

    ReceiptSubject:
      type: object
      required: [kind]
      properties:
        kind: {type: string}
        name: {type: string}
        pid: {type: integer}
        container_id: {type: string}
        fingerprint: {type: string}
        workers: {type: integer}
        imported_from: {type: string}
        fitted_to: {$ref: "#/components/schemas/ReceiptFit"}

    ReceiptFit:
      description: The memory and prompts that the launch was fitted to, and what drayman chose. A model with `expect` gets the same.
      type: object
      properties:
        room_bytes: {type: [object, "null"], additionalProperties: {type: integer}}
        needed_tokens: {type: integer}
        likely_tokens: {type: integer}
        ran_out: {type: boolean}
        shared_cache: {type: boolean}
        drafts: {type: boolean}

    ReceiptIdentity:
      type: object
      required: [state]
      properties:
        engine: {type: string}
        engine_version: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        image_id: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        revision: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        state: {type: string}
        health: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        started_at: {anyOf: [{type: string, format: date-time}, {$ref: "#/components/schemas/NoValue"}]}
        exit_code: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        vector_instructions: {anyOf: [{type: [array, "null"], items: {type: string}}, {$ref: "#/components/schemas/NoValue"}]}

    ReceiptContainment:
      type: object
      properties:
        requested_limit_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        requested_ram_plus_swap_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        cgroup_version: {type: integer}
        effective_limit_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        effective_swap_limit_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        current_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        peak_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        events: {anyOf: [{type: object, additionalProperties: {type: integer}}, {$ref: "#/components/schemas/NoValue"}]}
        shared_cgroup: {type: boolean, description: Other processes are in the cgroup too}
        resident_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        swapped_bytes: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        oom_killed: {anyOf: [{type: boolean}, {$ref: "#/components/schemas/NoValue"}]}
        unenforced: {type: string, description: Why memory_limit cannot be held}
        reported_error: {type: string}

    ReceiptLaunch:
      type: object
      properties:
        command_sha256: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        entrypoint_sha256: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        mounts_sha256: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        mount_set_sha256: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        flags:
          anyOf:
            - {type: [array, "null"], items: {$ref: "#/components/schemas/ReceiptSetting"}}
            - {$ref: "#/components/schemas/NoValue"}
        configured_command:
          anyOf:
            - {type: [array, "null"], items: {$ref: "#/components/schemas/ReceiptSetting"}}
            - {$ref: "#/components/schemas/NoValue"}
        reported:
          anyOf:
            - {type: [array, "null"], items: {$ref: "#/components/schemas/ReceiptSetting"}}
            - {$ref: "#/components/schemas/NoValue"}
        environment:
          anyOf:
            - {type: [array, "null"], items: {$ref: "#/components/schemas/ReceiptSetting"}}
            - {$ref: "#/components/schemas/NoValue"}
        reasoning_parser: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        speculative_method: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        reasoning_budget: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        speculative_tokens: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}

    ReceiptSetting:
      description: A variable's value is given as a hash.
      type: object
      required: [name]
      properties:
        name: {type: string}
        value: {type: string}

    ReceiptArtifact:
      type: object
      required: [name, role, bytes]
      properties:
        name: {type: string}
        role: {type: string}
        path: {type: string}
        bytes: {type: integer}
        sha256: {type: string}
        unknown: {type: string, description: Why there is no hash}
        on_demand: {type: boolean}
        since_start: {type: string}

    ReceiptMarkers:
      description: The tokens around reasoning.
      type: object
      required: [start, end]
      properties:
        start_text: {type: string}
        end_text: {type: string}
        start: {type: [array, "null"], items: {type: integer}}
        end: {type: [array, "null"], items: {type: integer}}
        method: {type: string}

    ReceiptResources:
      type: object
      properties:
        host_memory_bytes:
          anyOf: [{type: object, additionalProperties: {type: integer}}, {$ref: "#/components/schemas/NoValue"}]
        swap_io: {anyOf: [{type: object, additionalProperties: {type: integer}}, {$ref: "#/components/schemas/NoValue"}]}
        memory_pressure: {anyOf: [{type: string}, {$ref: "#/components/schemas/NoValue"}]}
        gpus:
          anyOf:
            - {type: [array, "null"], items: {$ref: "#/components/schemas/ReceiptGPU"}}
            - {$ref: "#/components/schemas/NoValue"}
        vector_instructions: {anyOf: [{type: [array, "null"], items: {type: string}}, {$ref: "#/components/schemas/NoValue"}]}
        requests_running: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}
        requests_waiting: {anyOf: [{type: integer}, {$ref: "#/components/schemas/NoValue"}]}

    ReceiptGPU:
      type: object
      required: [index, name, total_bytes, free_bytes]
      properties:
        index: {type: integer}
        name: {type: string}
        total_bytes: {type: integer}
        free_bytes: {type: integer}

    ReceiptPatch:
      type: object
      required: [source_sha256]
      properties:
        file: {type: string}
        source_sha256: {type: string}
        base_source_sha256: {type: string}
        base_image_digest: {type: string}
        upstream_commit: {type: string}

    ReceiptParity:
      type: object
      required: [against, matched]
      properties:
        against: {type: string}
        matched: {type: integer}
        patched: {type: array, items: {type: string}}
        differ: {type: array, items: {type: string}}
        missing: {type: array, items: {type: string}}
        unpinned: {type: array, items: {type: string}}
        unread: {type: array, items: {type: string}}

    Finding:
      type: object
      required: [level, code, text]
      properties:
        level: {type: string}
        code: {type: string}
        text: {type: string}

    Timeline:
      description: Times are Unix milliseconds. What has no `to` still lasts.
      type: object
      required: [now, cursor, whole, ended, open]
      properties:
        now: {type: integer}
        cursor: {type: string, description: For the next read's `after`}
        whole: {type: boolean, description: "The cursor was not of this timeline, so `ended` starts afresh"}
        ended: {$ref: "#/components/schemas/TimelineRecords", description: Each comes once}
        open: {$ref: "#/components/schemas/TimelineRecords", description: All that goes on}

    TimelineRecords:
      type: object
      required: [workers, requests, crowds]
      properties:
        workers: {type: [array, "null"], items: {$ref: "#/components/schemas/TimelineWorker"}}
        requests: {type: [array, "null"], items: {$ref: "#/components/schemas/TimelineRequest"}}
        crowds: {type: [array, "null"], items: {$ref: "#/components/schemas/TimelineCrowd"}}

    TimelineWorker:
      type: object
      required: [id, model, from]
      properties:
        id: {type: integer}
        model: {type: string}
        from: {type: integer}
        to: {type: integer}
        ready: {type: integer}
        freezes: {type: array, items: {$ref: "#/components/schemas/TimelineFreeze"}}
        reason: {$ref: "#/components/schemas/Reason", description: Why it ended}

    TimelineFreeze:
      type: object
      required: [from]
      properties:
        from: {type: integer}
        to: {type: integer}
        sleep: {type: boolean, description: "The worker slept, and was not only frozen"}
        waking: {type: integer, description: "When it began to wake"}

    TimelineTurn:
      type: object
      required: [from, worker]
      properties:
        from: {type: integer}
        to: {type: integer}
        worker: {type: integer}
        interrupted: {type: boolean}
        lost: {type: boolean, description: "Its work was thrown away, so the next turn starts again"}

    TimelineRequest:
      type: object
      required: [id, model, class, from, eta_ms]
      properties:
        id: {type: integer}
        model: {type: string}
        class: {type: string}
        key: {type: string}
        job: {type: string}
        purpose: {type: string, enum: [load, measurement, utility]}
        from: {type: integer}
        to: {type: integer}
        eta_ms: {type: integer, description: Promised at admission}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
        turns: {type: array, items: {$ref: "#/components/schemas/TimelineTurn"}}
        outcome: {type: string, description: "answered, abandoned, rejected, stalled, or a ReasonCode"}
        prompt_tokens: {type: integer}
        output_tokens: {type: integer}

    TimelineCrowd:
      description: Requests that were too many to keep one by one.
      type: object
      required: [model, class, from, count]
      properties:
        model: {type: string}
        class: {type: string}
        from: {type: integer}
        count: {type: integer}
        failed: {type: integer}

    Session:
      type: object
      required: [version, admin, has_keys, fleet, classes]
      properties:
        version: {type: string}
        admin: {type: boolean}
        key: {type: string, description: Its name}
        has_keys: {type: boolean}
        fleet: {type: boolean}
        classes: {type: array, items: {$ref: "#/components/schemas/SessionClass"}}
        model_classes: {type: object, additionalProperties: {type: string}, description: "For each model that this key may know of, the class of this key's requests that name none"}
        disk_refusal: {type: string, description: Why the caller may not pull or remove models}

    SessionClass:
      type: object
      required: [name, priority, allowed]
      properties:
        name: {type: string}
        priority: {type: integer}
        allowed: {type: boolean, description: To this key}

    Element:
      description: A piece of a report's page.
      type: object
      required: [tag]
      properties:
        tag: {type: string}
        attributes: {type: object, additionalProperties: {type: string}}
        children: {type: array, items: {anyOf: [{$ref: "#/components/schemas/Element"}, {type: string}]}}

    ReportPage:
      type: object
      required: [choices, chosen]
      properties:
        choices: {type: [array, "null"], items: {type: string}}
        chosen: {type: string}
        report: {$ref: "#/components/schemas/Element"}

    BenchPage:
      type: object
      required: [choices, chosen, runs, stored]
      properties:
        choices: {type: [array, "null"], items: {type: string}}
        chosen: {type: string}
        report: {$ref: "#/components/schemas/Element"}
        runs: {type: [array, "null"], items: {$ref: "#/components/schemas/BenchRun"}}
        stored: {type: integer}

    BenchRun:
      type: object
      required: [id, model, card, config, status, stored, number, outcome, why]
      properties:
        id: {type: string}
        model: {type: string}
        card: {type: string}
        config: {type: string}
        status: {type: string}
        fingerprint: {type: string}
        stored: {type: string, format: date-time}
        number: {type: integer}
        outcome: {type: string}
        why: {type: string}

    InspectionPage:
      type: object
      required: [choices, chosen, findings]
      properties:
        choices: {type: [array, "null"], items: {type: string}}
        chosen: {type: string}
        report: {$ref: "#/components/schemas/Element"}
        findings: {type: [array, "null"], items: {$ref: "#/components/schemas/Finding"}}
        receipt: {$ref: "#/components/schemas/Receipt"}
        error: {type: string}

    Recipe:
      description: As `drayman recipe show --json` prints it. The rest of its format is versioned by recipe_version.
      type: object
      required: [recipe_version, id, origin, engine, model]
      properties:
        recipe_version: {type: integer}
        id: {type: string}
        origin: {type: string}
        engine: {type: string}
        model: {type: string}
        hardware: {type: string}
        num_gpus: {type: integer}
        isl: {type: integer}
        osl: {type: integer}
        concurrency: {type: integer}
        profile: {type: string}
        label: {type: string}
        command: {type: string}
        warnings: {type: array, items: {type: string}}
      additionalProperties: true

    RecipesPage:
      type: object
      required: [recipes]
      properties:
        recipes: {type: [array, "null"], items: {$ref: "#/components/schemas/Recipe"}}

    RigRequest:
      type: object
      properties:
        model: {type: string}
        class: {type: string}
        guest: {$ref: "#/components/schemas/RigGuest", description: Only over the control socket}

    RigGuest:
      description: A launch that is not in the configuration.
      type: object
      properties:
        source: {type: string}
        engine_path: {type: string}
        kind: {$ref: "#/components/schemas/Kind"}
        context: {type: integer}
        slots: {type: integer}
        gpus: {type: [array, "null"], items: {type: integer}}
        args: {type: array, items: {type: string}}

    RigOpened:
      type: object
      required: [id, about]
      properties:
        id: {type: string}
        about: {$ref: "#/components/schemas/RigAbout"}

    RigAbout:
      type: object
      required: [model, fingerprint, hardware, hardware_id, engine, slots]
      properties:
        model: {type: string}
        fingerprint: {type: string}
        hardware: {type: string}
        hardware_id: {type: string}
        weights_id: {type: string}
        engine: {type: string}
        kind: {$ref: "#/components/schemas/Kind"}
        slots: {type: integer}
        context: {type: integer}
        memory_bytes: {$ref: "#/components/schemas/Pools"}
        command: {type: array, items: {type: string}, description: Only over the control socket}
        weights: {type: array, items: {type: string}, description: Only over the control socket}
        prediction_heads: {type: boolean, description: The model can draft its own next tokens}

    RigTurn:
      type: object
      required: [turn, name, pid, loaded_ms]
      properties:
        turn: {type: integer}
        name: {type: string, description: "The model's, as the worker takes it"}
        pid: {type: integer}
        loaded_ms: {type: integer}

    RigSample:
      type: object
      properties:
        Prompt: {type: integer}
        Cached: {type: number}
        MaxTokens: {type: integer}
        Output: {type: integer}
        Took: {type: integer, description: Nanoseconds}
        Decode: {type: integer, description: Nanoseconds}

    OllamaChatRequest:
      type: object
      required: [model]
      properties:
        model: {type: string}
        keep_alive: {anyOf: [{type: number}, {type: string}], description: "How long the model stays loaded when idle, in seconds or as a time such as 5m. Zero unloads it, and a negative value keeps it until its memory is needed"}
        truncate: {type: boolean}
        stream: {type: boolean, description: The default is true}
        format: {anyOf: [{type: string}, {type: object}]}
        options: {type: object}
        think: {anyOf: [{type: boolean}, {type: string}]}
        logprobs: {type: boolean}
        top_logprobs: {type: integer}
        messages: {type: array, items: {type: object}}
        tools: {type: array, items: {type: object}}
      additionalProperties: true

    OllamaGenerateRequest:
      type: object
      required: [model]
      properties:
        model: {type: string}
        keep_alive: {anyOf: [{type: number}, {type: string}], description: "How long the model stays loaded when idle, in seconds or as a time such as 5m. Zero unloads it, and a negative value keeps it until its memory is needed"}
        truncate: {type: boolean}
        stream: {type: boolean, description: The default is true}
        format: {anyOf: [{type: string}, {type: object}]}
        options: {type: object}
        think: {anyOf: [{type: boolean}, {type: string}]}
        logprobs: {type: boolean}
        top_logprobs: {type: integer}
        prompt: {type: string}
        suffix: {type: string}
        system: {type: string}
        template: {type: string}
        raw: {type: boolean}
        context: {type: array, items: {type: integer}, description: That of an earlier reply}
        images: {type: array, items: {type: string}}
      additionalProperties: true

    OllamaEmbedRequest:
      type: object
      required: [model]
      properties:
        model: {type: string}
        keep_alive: {anyOf: [{type: number}, {type: string}], description: "How long the model stays loaded when idle, in seconds or as a time such as 5m. Zero unloads it, and a negative value keeps it until its memory is needed"}
        truncate: {type: boolean}
        input: {anyOf: [{type: string}, {type: array, items: {type: string}}]}
        dimensions: {type: integer}
      additionalProperties: true

    OllamaEmbeddingsRequest:
      type: object
      required: [model]
      properties:
        model: {type: string}
        keep_alive: {anyOf: [{type: number}, {type: string}], description: "How long the model stays loaded when idle, in seconds or as a time such as 5m. Zero unloads it, and a negative value keeps it until its memory is needed"}
        truncate: {type: boolean}
        prompt: {type: string}
      additionalProperties: true

    OllamaReply:
      type: object
      required: [model, created_at, done]
      properties:
        model: {type: string}
        created_at: {type: string, format: date-time}
        message: {type: object, description: Of /api/chat}
        response: {type: string, description: Of /api/generate}
        thinking: {type: string, description: Of /api/generate}
        done: {type: boolean}
        done_reason: {type: string}
        context: {type: array, items: {type: integer}, description: "Of /api/generate: the conversation so far, for the next request. The numbers are not tokens"}
        logprobs: {type: array, items: {type: object}}
        total_duration: {type: integer, description: Nanoseconds}
        load_duration: {type: integer, description: Nanoseconds}
        prompt_eval_duration: {type: integer, description: Nanoseconds}
        eval_duration: {type: integer, description: Nanoseconds}
        prompt_eval_count: {type: integer}
        prompt_eval_cached_count: {type: integer}
        eval_count: {type: integer}

    OllamaEmbeddings:
      type: object
      required: [model, embeddings]
      properties:
        model: {type: string}
        embeddings: {type: array, items: {type: array, items: {type: number}}}
        total_duration: {type: integer, description: Nanoseconds}
        load_duration: {type: integer, description: Nanoseconds}
        prompt_eval_duration: {type: integer, description: Nanoseconds}
        eval_duration: {type: integer, description: Nanoseconds}
        prompt_eval_count: {type: integer}
        prompt_eval_cached_count: {type: integer}
        eval_count: {type: integer}

    OllamaPullStatus:
      type: object
      required: [status]
      properties:
        status: {type: string}
        digest: {type: string, description: "Names one download or conversion. It is not the file's hash"}
        total: {type: integer, description: Bytes}
        completed: {type: integer, description: Bytes}

    OllamaDetails:
      type: object
      required: [parent_model, format, family, families, parameter_size, quantization_level]
      properties:
        parent_model: {type: string}
        format: {type: string}
        family: {type: string}
        families: {type: [array, "null"], items: {type: string}}
        parameter_size: {type: string}
        quantization_level: {type: string}

    OllamaModel:
      type: object
      required: [name, model, size, digest, details, modified_at, capabilities]
      properties:
        name: {type: string}
        model: {type: string}
        size: {type: integer}
        digest: {type: string}
        details: {$ref: "#/components/schemas/OllamaDetails"}
        modified_at: {type: string, format: date-time}
        capabilities: {type: array, items: {type: string}}

    OllamaRunning:
      type: object
      required: [name, model, size, digest, details, expires_at, size_vram, context_length]
      properties:
        name: {type: string}
        model: {type: string}
        size: {type: integer}
        digest: {type: string}
        details: {$ref: "#/components/schemas/OllamaDetails"}
        expires_at: {type: string, format: date-time}
        size_vram: {type: integer}
        context_length: {type: integer}

    OllamaShow:
      type: object
      required: [modelfile, parameters, template, details, model_info, capabilities, modified_at]
      properties:
        modelfile: {type: string}
        parameters: {type: string}
        template: {type: string}
        system: {type: string}
        details: {$ref: "#/components/schemas/OllamaDetails"}
        model_info: {type: [object, "null"]}
        projector_info: {type: object}
        tensors: {type: array, items: {type: object}}
        capabilities: {type: [array, "null"], items: {type: string}}
        modified_at: {type: string, format: date-time}

    EdgeTaskRequest:
      description: Each task reads some of these. One that the configuration adds reads the fields in its prompt.
      type: object
      properties:
        trace_id: {type: string}
        max_output_tokens: {type: integer}
        temperature: {type: number}
        messages: {type: array, items: {type: object}}
        history: {type: array, items: {type: object}}
        text: {type: string}
        prompt: {type: string}
        query: {type: string}
        contexts: {type: array, items: {}}
        answer_budget: {type: object}
        answer_profile: {type: string}
        input: {anyOf: [{type: string}, {type: array, items: {type: string}}]}
        documents: {type: array, items: {type: string}}
        file_base64: {type: string}
        image_base64: {type: string}
        audio_base64: {type: string}
        file_path: {type: string}
        image_url: {anyOf: [{type: string}, {type: object}]}
        page: {type: integer}
        dpi: {type: integer}
        language: {type: string}
        voice: {type: string}
        output_format: {type: string}
        speed: {type: number}
      additionalProperties: true

    EdgeAdmission:
      type: object
      required: [schema_version, admission, api_surface, route, normalized_task, model, service_class, priority,
        scheduled_as, reason, deadline_ms, eta_ms, estimated_runtime_ms, runtime_estimate_source,
        runtime_estimate_samples, queue_depth, queue_capacity, resource_key, resource_domain,
        resource_queue_depth, resource_queue_capacity, resource_queue_oldest_wait_ms]
      properties:
        schema_version: {type: string}
        admission: {type: string}
        api_surface: {type: string}
        route: {type: string}
        normalized_task: {type: string}
        model: {type: string}
        service_class: {type: string}
        priority: {type: integer}
        scheduled_as: {type: string, enum: [sync, async]}
        reason: {type: string}
        deadline_ms: {type: integer}
        eta_ms: {type: integer}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
        estimated_runtime_ms: {type: integer}
        runtime_estimate_source: {type: string, enum: [static, measured]}
        runtime_estimate_samples: {type: integer}
        queue_depth: {type: integer}
        queue_capacity: {type: integer}
        resource_key: {type: string}
        resource_domain: {type: string}
        resource_queue_depth: {type: integer}
        resource_queue_capacity: {type: integer}
        resource_queue_oldest_wait_ms: {type: integer}

    EdgeTelemetry:
      description: The last four are of a job that has not ended.
      type: object
      required: [queue_ms]
      properties:
        latency_ms: {type: number}
        prefill_ms: {type: number}
        decode_ms: {type: number}
        startup_wait_ms: {type: number}
        cold_start_wait_ms: {type: number}
        startup_state: {type: string}
        model_residency: {type: string}
        prompt_tokens: {type: integer}
        output_tokens: {type: integer}
        cached_tokens: {type: integer}
        max_output_tokens: {type: integer}
        cache_hit: {type: boolean}
        cache_hit_source: {type: string}
        cache_key: {type: string}
        prompt_cache_key: {type: string}
        cache_revision: {type: integer}
        finish_reason: {type: string}
        truncated: {type: boolean}
        truncation_reason: {type: string}
        answer_profile: {type: string}
        backend: {type: string}
        trace_id: {type: string}
        worker_pid: {type: integer}
        worker_id: {type: string}
        queue_ms: {type: number}
        eta_ms: {type: integer}
        eta_bound_ms: {$ref: "#/components/schemas/EtaBound"}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
        startup_attempt: {type: integer}
        wait_reason: {$ref: "#/components/schemas/ReasonCode"}
        wait_detail: {type: string}

    EdgeAnswer:
      type: object
      required: [schema_version, task, model, service_class, scheduled_as, admission_trace, latency_ms, prefill_ms,
        decode_ms, startup_wait_ms, cold_start_wait_ms, startup_state, model_residency, prompt_tokens,
        output_tokens, cached_tokens, max_output_tokens, cache_hit, cache_hit_source, cache_key,
        prompt_cache_key, cache_revision, finish_reason, truncated, backend, trace_id, worker_pid, worker_id,
        outputs, device_used, queue_wait_ms, telemetry]
      properties:
        schema_version: {type: string}
        task: {type: string}
        model: {type: string}
        service_class: {type: string}
        scheduled_as: {type: string, const: sync}
        admission_trace: {$ref: "#/components/schemas/EdgeAdmission"}
        latency_ms: {type: number}
        prefill_ms: {type: number}
        decode_ms: {type: number}
        startup_wait_ms: {type: number}
        cold_start_wait_ms: {type: number}
        startup_state: {type: string}
        model_residency: {type: string}
        prompt_tokens: {type: integer}
        output_tokens: {type: integer}
        cached_tokens: {type: integer}
        max_output_tokens: {type: integer}
        cache_hit: {type: boolean}
        cache_hit_source: {type: string}
        cache_key: {type: string}
        prompt_cache_key: {type: string}
        cache_revision: {type: integer}
        finish_reason: {type: string}
        truncated: {type: boolean}
        truncation_reason: {type: string}
        answer_profile: {type: string}
        backend: {type: string}
        trace_id: {type: string}
        worker_pid: {type: integer}
        worker_id: {type: string}
        outputs: {}
        device_used: {type: string}
        queue_wait_ms: {type: number}
        telemetry: {$ref: "#/components/schemas/EdgeTelemetry"}

    EdgeAccepted:
      type: object
      required: [schema_version, job_id, task, model, service_class, scheduled_as, reason, trace_id, status, eta_ms]
      properties:
        schema_version: {type: string}
        job_id: {type: string}
        task: {type: string}
        model: {type: string}
        service_class: {type: string}
        scheduled_as: {type: string, const: async}
        reason: {type: string}
        trace_id: {type: string}
        status: {type: string, const: queued}
        eta_ms: {type: integer}
        admission_trace: {$ref: "#/components/schemas/EdgeAdmission"}

    EdgeJob:
      description: One that is done also has the fields of an answer.
      type: object
      required: [schema_version, job_id, task, model, service_class, scheduled_as, reason, trace_id, source, status,
        phase, recoverable, ttl_ms, cancel_mode]
      properties:
        schema_version: {type: string}
        job_id: {type: string}
        task: {type: string}
        model: {type: string}
        service_class: {type: string}
        scheduled_as: {type: string, const: async}
        reason: {type: string}
        trace_id: {type: string}
        source: {type: string}
        status: {$ref: "#/components/schemas/JobStatus"}
        phase: {type: string, enum: [not_started, scheduler_queue, worker_infer, done]}
        recoverable: {type: boolean}
        ttl_ms: {type: integer}
        cancel_mode: {type: string}
        latency_ms: {type: number}
        prefill_ms: {type: number}
        decode_ms: {type: number}
        startup_wait_ms: {type: number}
        cold_start_wait_ms: {type: number}
        startup_state: {type: string}
        model_residency: {type: string}
        prompt_tokens: {type: integer}
        output_tokens: {type: integer}
        cached_tokens: {type: integer}
        max_output_tokens: {type: integer}
        cache_hit: {type: boolean}
        cache_hit_source: {type: string}
        cache_key: {type: string}
        prompt_cache_key: {type: string}
        cache_revision: {type: integer}
        finish_reason: {type: string}
        truncated: {type: boolean}
        truncation_reason: {type: string}
        answer_profile: {type: string}
        backend: {type: string}
        worker_pid: {type: integer}
        worker_id: {type: string}
        outputs: {}
        device_used: {type: string}
        queue_wait_ms: {type: number}
        telemetry: {$ref: "#/components/schemas/EdgeTelemetry"}
        contract_version: {type: string}
        revision: {type: integer}
        contract_revision: {type: integer}
        model_revision: {type: integer}
        capability_revision: {type: integer}
        eta_ms: {type: integer}
        terminal_age_ms: {type: number}
        terminal_sequence: {type: integer}
        error: {type: string}
        error_code: {type: string}
        error_reason: {type: string}
        detail: {type: string}

    EdgeModel:
      type: object
      required: [name, state, lifecycle, dispatchable, state_revision, hot_state, model_residency, quarantine_scope,
        replicas, devices, queue_depth, queue_capacity, service_class, exclusive, resource_key,
        resource_domain, resource_lease_type, resource_lease_amount, adapter_ref, runtime_adapter,
        worker_kind, backend, backend_profile, quality_profile, artifact, quantization, context_window_tokens,
        max_output_tokens, embedding_dim, memory_watermark, cold_start_eta_ms, estimated_runtime_ms, eta_ms,
        last_successful_inference_ts, last_worker_error, last_worker_error_reason, last_worker_error_ts,
        runtime_status]
      properties:
        name: {type: string}
        state: {type: string}
        lifecycle: {type: string}
        dispatchable: {type: string}
        state_revision: {type: integer}
        hot_state: {type: string, enum: [cold, resident]}
        model_residency: {type: string, enum: [cold, resident]}
        quarantine_scope: {type: string}
        replicas: {type: integer}
        devices: {type: object, additionalProperties: {$ref: "#/components/schemas/EdgeDevice"}}
        queue_depth: {type: integer}
        queue_capacity: {type: integer}
        service_class: {type: string}
        exclusive: {type: boolean}
        resource_key: {type: string}
        resource_domain: {type: string}
        resource_lease_type: {type: string}
        resource_lease_amount: {type: integer}
        adapter_ref: {type: string}
        runtime_adapter: {type: string}
        worker_kind: {type: string}
        backend: {type: string}
        backend_profile: {type: object}
        quality_profile: {type: object}
        artifact: {$ref: "#/components/schemas/EdgeArtifact"}
        quantization: {type: string}
        context_window_tokens: {type: integer}
        max_output_tokens: {type: integer}
        embedding_dim: {type: integer}
        memory_watermark: {type: object, additionalProperties: {type: number}}
        cold_start_eta_ms: {type: integer}
        estimated_runtime_ms: {type: integer}
        eta_ms: {type: integer}
        eta_guess: {$ref: "#/components/schemas/EtaGuess"}
        last_successful_inference_ts: {type: string}
        last_worker_error: {type: string}
        last_worker_error_reason: {type: string}
        last_worker_error_ts: {type: string}
        runtime_status: {type: object}
        last_latency_ms: {type: number}
        p50_latency_ms: {type: number}
        p99_latency_ms: {type: number}
        last_success_ts: {type: string}
        ocr_contract: {type: object}

    EdgeDevice:
      type: object
      required: [role, status, in_flight]
      properties:
        role: {type: string}
        status: {type: string}
        in_flight: {type: integer}

    EdgeArtifact:
      type: object
      required: [availability, status, path, runtime, quantization]
      properties:
        availability: {type: string}
        status: {type: string}
        path: {type: string}
        runtime: {type: string}
        quantization: {type: string}

    EdgeCapacity:
      description: Sizes are in GiB.
      type: object
      required: [contract_version, revision, contract_revision, model_revision, capability_revision, schema_version,
        active_models, clusters, dram_total_gb, dram_used_gb, dram_reserved_gb, memory]
      properties:
        contract_version: {type: string}
        revision: {type: integer}
        contract_revision: {type: integer}
        model_revision: {type: integer}
        capability_revision: {type: integer}
        schema_version: {type: string}
        active_models: {type: integer}
        clusters: {type: object, additionalProperties: {$ref: "#/components/schemas/EdgeCluster"}}
        dram_total_gb: {type: number}
        dram_used_gb: {type: number}
        dram_reserved_gb: {type: number}
        memory: {$ref: "#/components/schemas/EdgeMemory"}

    EdgeCluster:
      type: object
      required: [cores_total, cores_used, busy_ratio, ep_active, ep_session_holder, quarantined, running_models]
      properties:
        cores_total: {type: integer}
        cores_used: {type: integer}
        busy_ratio: {type: number}
        ep_active: {type: boolean}
        ep_session_holder: {type: string}
        quarantined: {type: boolean}
        running_models: {type: array, items: {type: string}}

    EdgeMemory:
      type: object
      required: [status, available_gb, used_gb, soft_min_available_gb, hard_min_available_gb, governor_enabled]
      properties:
        status: {type: string}
        available_gb: {type: number}
        used_gb: {type: number}
        soft_min_available_gb: {type: number}
        hard_min_available_gb: {type: number}
        governor_enabled: {type: boolean}

    EdgeContract:
      type: object
      required: [contract_version, revision, contract_revision, model_revision, capability_revision, schema_version,
        schema_versions, application_api, errors, prompt_cache, refusal_policy, queue_order, runtime_tasks,
        models, service_classes, async_jobs]
      properties:
        contract_version: {type: string}
        revision: {type: integer}
        contract_revision: {type: integer}
        model_revision: {type: integer}
        capability_revision: {type: integer}
        schema_version: {type: string}
        schema_versions: {type: object, additionalProperties: {type: string}}
        application_api: {type: object, additionalProperties: {type: string}}
        errors: {type: object, additionalProperties: {type: string}}
        prompt_cache: {type: object}
        refusal_policy: {type: object}
        queue_order: {type: array, items: {type: string}}
        runtime_tasks: {type: array, items: {$ref: "#/components/schemas/EdgeTask"}}
        models: {type: array, items: {type: object}}
        service_classes: {type: array, items: {$ref: "#/components/schemas/EdgeClass"}}
        async_jobs: {type: object, additionalProperties: {type: integer}}

    EdgeTask:
      type: object
      required: [name, model, service_class, stage, description, async_only, avoid_cold_start, timeout_ms,
        deadline_ms, context_tokens, max_output_tokens, ttl_ms]
      properties:
        name: {type: string}
        model: {type: string}
        service_class: {type: string}
        stage: {type: string}
        description: {type: string}
        async_only: {type: boolean}
        avoid_cold_start: {type: boolean}
        timeout_ms: {type: integer}
        deadline_ms: {type: integer}
        context_tokens: {type: integer}
        max_output_tokens: {type: integer}
        ttl_ms: {type: integer}

    EdgeClass:
      type: object
      required: [name, priority, infer_allowed, sync_allowed, preemptible]
      properties:
        name: {type: string}
        priority: {type: integer}
        infer_allowed: {type: boolean}
        sync_allowed: {type: boolean}
        preemptible: {type: boolean}

    EdgeReady:
      type: object
      required: [status, hot_models_ready, failed, quarantined, not_ready]
      properties:
        status: {type: string, enum: [ok, not_ready]}
        hot_models_ready: {type: boolean}
        failed: {type: array, items: {$ref: "#/components/schemas/EdgeHindrance"}}
        quarantined: {type: array, items: {$ref: "#/components/schemas/EdgeHindrance"}}
        not_ready: {type: array, items: {$ref: "#/components/schemas/EdgeHindrance"}}

    EdgeHindrance:
      type: object
      required: [model, reason, detail]
      properties:
        model: {type: string}
        reason: {$ref: "#/components/schemas/ReasonCode"}
        detail: {type: string}
