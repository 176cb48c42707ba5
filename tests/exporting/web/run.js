// Reads a job as JSON from standard input, runs it in Transformers.js, and prints its result as JSON.
import { text } from "node:stream/consumers";

import { AutoTokenizer, env, pipeline } from "@huggingface/transformers";

env.allowRemoteModels = false;
env.useFSCache = false;

async function tokenize({ folder, texts, ids }) {
  const tokenizer = await AutoTokenizer.from_pretrained(folder);
  return {
    ids: texts.map((each) => tokenizer.encode(each)),
    texts: ids.map((each) => tokenizer.decode(each)),
  };
}

async function runPipeline({ folder, task, dtype, texts, options }) {
  const model = await pipeline(task, folder, { dtype, session_options: { intraOpNumThreads: 1 } });
  return model(texts, options);
}

const job = JSON.parse(await text(process.stdin));
const run = job.task === "tokenize" ? tokenize : runPipeline;
console.log(JSON.stringify(await run(job)));
