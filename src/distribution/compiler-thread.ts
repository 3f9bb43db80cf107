import { answerCalls } from '../runtime/thread.js';
import { compilation } from './compile.js';

const calls = compilation();

answerCalls(() => calls);
